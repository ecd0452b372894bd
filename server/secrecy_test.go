package server_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
)

func TestSafetyBoundariesShowNoWholeKeyOutsideAGrant(t *testing.T) {
	r := newSecureRig(t, "guest")
	n := r.cluster(1, 1)[0]
	root, guest := r.dial(n), r.plainAs(n, "guest")
	r.grant(n, "guest", client.RightRead, "public/")
	r.must(root.Admin().Split(r.ctx, "accounts/secret", "public/m"))
	r.must(root.Admin().Set(r.ctx, "shard-size", "1MiB"))
	r.must(root.Admin().Set(r.ctx, "balance", "on"))
	for range 48 {
		_, err := root.Put(r.ctx, "sessions/"+rand.Text(), make([]byte, 64<<10))
		r.must(err)
	}
	var shards []client.Shard
	r.await("the cluster has split", func() bool {
		shards, _ = root.Admin().Shards(r.ctx)
		return len(shards) > 4
	})

	var told strings.Builder
	for _, shard := range shards {
		if start := shard.Range.Start; strings.HasPrefix(start, "sessions/") && len(start) > len("sessions/")+8 {
			t.Errorf("the cluster has cut at %q, which is longer than it need be", start)
		}
		for _, op := range []string{
			`locate{key:"public/x" limit:32}`, `locate{limit:32}`, `locate{reverse:true limit:32}`, `locate{key:"sessions/M" limit:1}`,
			`gets{keys:"public/x"}`, `read{keys:"public/a" fresh:true}`, `read{span{start:"public/x" end:"public0"} fresh:true}`,
			`scan{start:"public/" end:"public0"}`, `scan{start:"public/" end:"public0" reverse:true}`,
			`poll{spans{start:"public/" end:"public0"} after:1}`,
		} {
			request := &api.Request{}
			r.must(prototext.Unmarshal(fmt.Appendf(nil, "shard:%d %s", shard.ID, op), request))
			reply, err := r.ask(guest, request)
			r.must(err)
			fmt.Fprintln(&told, reply)
		}
	}
	if all := told.String(); strings.Contains(all, "accounts") || strings.Contains(all, "sessions") || !strings.Contains(all, "public/m") {
		t.Errorf("a user who may read only public/ is told:\n%s", all)
	}
}

func TestAUserWithNarrowGrantsRoutesThroughEveryChange(t *testing.T) {
	r := newSecureRig(t, "alice")
	nodes := r.cluster(3, 3)
	root, alice := r.dial(nodes[0]), r.dialAs(nodes[1], "alice")
	r.must(root.Admin().Split(r.ctx, "b/m", "c/secret", "e/secret", "g/secret"))
	r.grant(nodes[0], "alice", client.RightWrite, "b/")
	write := func(keys ...string) error {
		_, err := alice.Update(r.ctx, func(tx *client.Tx) error {
			for _, key := range keys {
				tx.Put(key, []byte("v"))
			}
			return nil
		})
		return err
	}
	r.must(write("b/a", "b/z"))
	for _, key := range []string{"c/a", "d/k", "z"} {
		r.wantError(write(key), client.ErrPermission, key)
	}
	r.wantError(lastError(alice.Scan(r.ctx, client.Prefix("d/"), client.Reverse())), client.ErrPermission, `"d/"`)

	// The client knows a part of some of these keys' shards, and others not at all.
	for _, prefix := range []string{"c/", "d/", "f/"} {
		r.grant(nodes[0], "alice", client.RightWrite, prefix)
	}
	r.must(write("b/z", "c/a", "c/z", "d/k", "f/k"))
	r.must(root.Admin().Merge(r.ctx, "e/secret"))
	r.must(root.Admin().Split(r.ctx, "a/secret", "d0secret"))
	first, err := root.Admin().Locate(r.ctx, "b/a")
	r.must(err)
	r.must(nodes[first.Leader-1].Close())
	r.must(write("b/a", "c/z", "f/k"))
	var keys []string
	for row, err := range alice.Scan(r.ctx, client.Prefix("c/"), client.Reverse()) {
		r.must(err)
		keys = append(keys, row.Key)
	}
	if !slices.Equal(keys, []string{"c/z", "c/a"}) {
		t.Errorf("the scan gave %q", keys)
	}
}

// fetchAs shows a user's certificate to the HTTP port.
func (r *rig) fetchAs(n *node, user, path string) (code int, body string) {
	r.Helper()
	request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, "https://"+n.HTTPAddr()+path, nil)
	r.must(err)
	response, err := (&http.Transport{TLSClientConfig: r.stockTLS(r.certsOf(user)), DisableKeepAlives: true}).RoundTrip(request)
	r.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	r.must(err)
	return response.StatusCode, string(text)
}

func TestWithCertificatesLoopbackGetsNoKeysAndNoProfiles(t *testing.T) {
	r := newSecureRig(t, "alice")
	n := r.cluster(1, 1)[0]
	r.grant(n, "alice", client.RightWrite, "")
	r.must(r.dial(n).Admin().Split(r.ctx, "secret"))
	for _, path := range []string{"/status/report?key=t", "/status/shards?from=1&count=1"} {
		if _, body := r.fetchAs(n, "root", path); !strings.Contains(body, "secret") {
			t.Errorf("root gets %s from %s", body, path)
		}
		_, anonymous := r.fetch(n, path)
		_, alices := r.fetchAs(n, "alice", path)
		for _, body := range []string{anonymous, alices} {
			if strings.Contains(body, "secret") || strings.Contains(body, `"found"`) || !strings.Contains(body, `"count"`) {
				t.Errorf("a viewer who is no admin gets %s from %s", body, path)
			}
		}
	}
	r.put(n, "secret/k", "v")
	_, anonymous := r.fetch(n, "/status/top")
	_, alices := r.fetchAs(n, "alice", "/status/top")
	if _, roots := r.fetchAs(n, "root", "/status/top"); !strings.Contains(roots, "secret/") {
		t.Errorf("root is shown %s", roots)
	}
	for _, body := range []string{anonymous, alices} {
		if strings.Contains(body, "secret") || !strings.Contains(body, `"prefixes":null`) {
			t.Errorf("a viewer who is no admin is shown %s", body)
		}
	}
	for _, name := range []string{"", "heap?gc=1", "goroutine?debug=2", "profile?seconds=0.01", "trace?seconds=0.01"} {
		anonymous, _ := r.fetch(n, "/debug/pprof/"+name)
		alices, _ := r.fetchAs(n, "alice", "/debug/pprof/"+name)
		roots, body := r.fetchAs(n, "root", "/debug/pprof/"+name)
		if anonymous != http.StatusForbidden || alices != http.StatusForbidden || roots != http.StatusOK || body == "" {
			t.Errorf("the profile %q answers %d with no certificate, %d to alice and %d to root", name, anonymous, alices, roots)
		}
	}
}

func TestANodePutsNoProfilesOnTheDefaultMux(t *testing.T) {
	r := newRig(t)
	r.start(r.config())
	for _, path := range []string{"/", "/metrics", "/debug/pprof/", "/debug/pprof/heap", "/debug/pprof/cmdline"} {
		if _, pattern := http.DefaultServeMux.Handler(httptest.NewRequest(http.MethodGet, path, nil)); pattern != "" {
			t.Errorf("the program's own mux serves %s", pattern)
		}
	}
}
