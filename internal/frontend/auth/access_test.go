package auth

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"
	"pgregory.net/rapid"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func gateWith(grants ...*api.Grant) *Gate {
	book := peer.NewBook(&wire.NodeInfo{})
	book.Enter(1, &wire.Cluster{Id: "cluster", Grants: grants})
	return NewGate(book, nil, &fixedLease{})
}

func alice(right api.Right, prefix string) *api.Grant {
	return &api.Grant{User: "alice", Right: right, Prefix: []byte(prefix)}
}

func TestRightsAreThoseOfThePrefixes(t *testing.T) {
	right := rapid.SampledFrom([]api.Right{api.Right_READ, api.Right_WRITE})
	grant := rapid.Custom(func(t *rapid.T) *api.Grant { return alice(right.Draw(t, "right"), shortKey.Draw(t, "prefix")) })
	rapid.Check(t, func(t *rapid.T) {
		grants, needed := rapid.SliceOfN(grant, 0, 4).Draw(t, "grants"), right.Draw(t, "needed")
		r, keys := gateWith(grants...).rightsOf("alice"), meta.Range{Start: shortKey.Draw(t, "start"), End: shortKey.Draw(t, "end")}
		for _, key := range rapid.SliceOfN(shortKey, 20, 20).Draw(t, "keys") {
			granted := slices.ContainsFunc(grants, func(g *api.Grant) bool { return g.Right >= needed && strings.HasPrefix(key, string(g.Prefix)) })
			if (r.onKeys(needed, []byte(key)) == nil) != granted || !granted && keys.Contains(key) && r.onRange(needed, keys) == nil {
				t.Fatalf("%q is misjudged; granted is %v", key, granted)
			}
		}
	})
}

func TestDenialsKeepTheirPlacesInAShortReply(t *testing.T) {
	user := &User{Name: "alice", gate: gateWith(alice(api.Right_READ, "a"))}
	gets := &api.Gets{Keys: [][]byte{[]byte("x"), []byte("a1"), []byte("y"), []byte("a2"), []byte("z")}}
	ruling := user.Screen(&api.Request{Op: &api.Request_Gets{Gets: gets}})
	var outcomes []api.Outcome
	for _, result := range ruling.Amend(&api.Reply{Results: []*api.Result{{}}}).Results {
		outcomes = append(outcomes, result.Outcome)
	}
	if want := []api.Outcome{api.Outcome_DENIED, api.Outcome_OK, api.Outcome_DENIED}; len(gets.Keys) != 2 || !slices.Equal(outcomes, want) {
		t.Errorf("the node is asked for %q, and the outcomes are %v", gets.Keys, outcomes)
	}
	if refused := (&api.Reply{Refusal: &api.Refusal{}}); ruling.Amend(refused) != refused {
		t.Error("the node's refusal was changed")
	}
}

func TestAllowedBatchesCostNoAllocation(t *testing.T) {
	user, key := &User{Name: "alice", gate: gateWith(alice(api.Right_WRITE, "a"))}, []byte(strings.Repeat("a", 100))
	session, writes := make([]byte, 16), &api.Writes{Writes: []*api.Write{{Key: key}, {Key: key}}}
	requests := []*api.Request{{Op: &api.Request_Writes{Writes: writes}}, {Op: &api.Request_Gets{Gets: &api.Gets{Keys: [][]byte{key, key}}}}}
	if allocations := testing.AllocsPerRun(10, func() {
		writes.Session = session
		for _, request := range requests {
			user.Screen(request)
		}
	}); allocations > 0 {
		t.Errorf("screening made %v allocations", allocations)
	}
}

func TestOnlyAnAdminsCertificateShowsKeysAndProfiles(t *testing.T) {
	dir := t.TempDir()
	must(certs.Create(dir, certs.Order{Users: []string{"alice", "bob"}}))
	gate := gateWith(alice(api.Right_ADMIN, ""), &api.Grant{User: "bob", Right: api.Right_WRITE})
	gate.certs = must(certs.OpenNode(filepath.Join(dir, "node"), zap.NewNop().Sugar()))
	page := gate.AdminsAndLoopback(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, map[bool]string{true: "the bare page", false: "the whole page"}[HidesKeys(r)])
	}))
	profile := gate.AdminsOnly(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "the profile") }))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/profile":
			profile.ServeHTTP(w, r)
		case "/afar":
			r.RemoteAddr = "192.0.2.1:5000"
			page.ServeHTTP(w, r)
		default:
			page.ServeHTTP(w, r)
		}
	})}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = gate.certs.ServeWeb(server, listener) }()
	defer server.Close()

	for _, c := range []struct{ scheme, path, user, want string }{
		{"http", "/", "", "the bare page"},
		{"https", "/", "", "the bare page"},
		{"https", "/", "bob", "the bare page"},
		{"https", "/", "alice", "the whole page"},
		{"http", "/afar", "", "requires TLS"},
		{"https", "/afar", "", "no certificate"},
		{"https", "/afar", "bob", "lacks the admin right"},
		{"https", "/afar", "alice", "the whole page"},
		{"https", "/afar", "root", "the whole page"},
		{"http", "/profile", "", "requires TLS"},
		{"https", "/profile", "bob", "lacks the admin right"},
		{"https", "/profile", "root", "the profile"},
	} {
		config := &tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(filepath.Join(dir, "ca.crt"))))
		if c.user != "" {
			config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(filepath.Join(dir, c.user, "tls.crt"), filepath.Join(dir, c.user, "tls.key")))}
		}
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, c.scheme+"://"+listener.Addr().String()+c.path, nil))
		response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		body := string(must(io.ReadAll(response.Body)))
		_ = response.Body.Close()
		if !strings.Contains(body, c.want) || (response.StatusCode == http.StatusOK) != strings.HasPrefix(c.want, "the ") {
			t.Errorf("%+v gave %s: %s", c, response.Status, body)
		}
	}
}
