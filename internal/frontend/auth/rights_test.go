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

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/wire"
)

var shortKey = rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]byte{0, 'a', 'b', 0xff}), 0, 3), func(b []byte) string { return string(b) })

// getOnly is a front end with one method.
var getOnly = FrontEnd{
	Methods: []string{api.KV_Get_FullMethodName},
	Authorize: func(r Rights, request any) error {
		return r.OnKeys(api.Right_READ, request.(*api.GetRequest).Key)
	},
	RequestID: func(any) *string { return nil },
}

func gateWith(grants ...*api.Grant) *Gate {
	book := peer.NewAddressBook(&wire.NodeInfo{})
	book.BecomeMember(1, &wire.Cluster{Id: "cluster", Grants: grants})
	return NewGate(book, nil, &fixedLease{}, getOnly)
}

func TestAMethodThatNoFrontEndListsIsRefusedEvenToRoot(t *testing.T) {
	gate := gateWith()
	if err := gate.User("root", "").mayCall(gate.ruleFor(api.KV_Put_FullMethodName), nil); status.Code(err) != codes.PermissionDenied {
		t.Errorf("the call gives %v", err)
	}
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
			if (r.OnKeys(needed, []byte(key)) == nil) != granted || !granted && keys.Contains(key) && r.OnRange(needed, keys) == nil {
				t.Fatalf("%q is misjudged; granted is %v", key, granted)
			}
		}
	})
}

func TestOnlyAnAdminsCertificateShowsKeysAndProfiles(t *testing.T) {
	dir := t.TempDir()
	expect.Must(certs.Create(dir, certs.Order{Users: []string{"alice", "bob"}}))
	gate := gateWith(alice(api.Right_ADMIN, ""), &api.Grant{User: "bob", Right: api.Right_WRITE})
	gate.certs = expect.Must(certs.OpenNode(filepath.Join(dir, "node"), zap.NewNop().Sugar()))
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
	listener := expect.Must(net.Listen("tcp", "127.0.0.1:0"))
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
		config.RootCAs.AppendCertsFromPEM(expect.Must(os.ReadFile(filepath.Join(dir, "ca.crt"))))
		if c.user != "" {
			config.Certificates = []tls.Certificate{expect.Must(tls.LoadX509KeyPair(filepath.Join(dir, c.user, "tls.crt"), filepath.Join(dir, c.user, "tls.key")))}
		}
		request := expect.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, c.scheme+"://"+listener.Addr().String()+c.path, nil))
		response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		body := string(expect.Must(io.ReadAll(response.Body)))
		_ = response.Body.Close()
		if !strings.Contains(body, c.want) || (response.StatusCode == http.StatusOK) != strings.HasPrefix(c.want, "the ") {
			t.Errorf("%+v gave %s: %s", c, response.Status, body)
		}
	}
}

func TestAShardIsNarrowedToTheGrants(t *testing.T) {
	r := gateWith(alice(api.Right_READ, "c"), alice(api.Right_READ, "f")).rightsOf("alice")
	if keys, shown := r.Narrow(meta.Range{Start: "a", End: "x"}); !shown || keys != (meta.Range{Start: "c", End: "g"}) {
		t.Errorf("a shard around both grants is shown as %v", keys)
	}
	if keys, shown := r.Narrow(meta.Range{Start: "d", End: "e"}); shown {
		t.Errorf("a shard between the grants is shown as %v", keys)
	}
}
