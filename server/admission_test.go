package server_test

import (
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
)

// With 256 open files, a node has room for 80 clients.
const fewFiles, fewClients = 256, 80

func (r *rig) startWithFewFiles(join ...*node) *node {
	r.Helper()
	cfg := r.config(join...)
	cfg.OpenFiles = fewFiles
	return r.start(cfg)
}

func TestLeakedClientsAreRefusedAndPeersAreNot(t *testing.T) {
	secure := func(t *testing.T) *rig { return newSecureRig(t) }
	for name, newRig := range map[string]func(*testing.T) *rig{"without TLS": newRig, "with TLS": secure} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			full := r.startWithFewFiles()
			first := r.dial(full)
			_, err := first.Admin().Init(r.ctx, 1, nil)
			r.must(err)

			var leaked []*client.Client
			for c := first; err == nil; c = r.dial(full) {
				if _, err = c.Put(r.ctx, "k", []byte("v")); len(leaked) > fewClients {
					t.Fatalf("more than %d clients are served", fewClients)
				}
				leaked = append(leaked, c)
			}
			r.wantError(err, client.ErrUnavailable, "too many connections", "close the clients")
			// Any room that a brief connection had at that moment is taken too.
			for err = nil; err == nil; {
				_, err = api.NewKVClient(r.plain(full)).Get(r.ctx, &api.GetRequest{Key: []byte("k")})
			}
			r.wantStatus(err, codes.Unavailable, "too many connections")
			r.awaitLog(full, "too many connections")

			_, err = first.Put(r.ctx, "k", []byte("w"))
			r.must(err)
			newcomer := r.startWithFewFiles(full)
			r.awaitHealthy(full, 2)
			r.wantValue(newcomer, "k", "w") // The newcomer relays it.

			r.must(newcomer.Close())
			for _, c := range leaked {
				r.must(c.Close())
			}
			r.await("a new client is served", func() bool {
				_, err := r.dial(full).Get(r.ctx, "k")
				return err == nil
			})
		})
	}
}

func TestConnectionsThatNeverSpeakMakeWay(t *testing.T) {
	r := newRig(t)
	n := r.startWithFewFiles()
	_, err := r.dial(n).Admin().Init(r.ctx, 1, nil)
	r.must(err)
	const count = fewFiles / 2
	for _, address := range []string{n.Addr(), n.HTTPAddr()} {
		closed := make(chan struct{}, count)
		for range count {
			conn, err := net.Dial("tcp", address)
			r.must(err)
			r.Cleanup(func() { _ = conn.Close() })
			if address == n.HTTPAddr() { // A request whose body never comes has no timeout.
				_, err = io.WriteString(conn, "POST /healthz HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\n")
				r.must(err)
			}
			go func() {
				_, _ = io.Copy(io.Discard, conn)
				closed <- struct{}{}
			}()
		}
		r.await("connections to "+address+" are closed", func() bool { return len(closed) >= count/4 })
	}
	if warnings := n.logged().FilterMessageSnippet("too many connections").Len(); warnings != 2 {
		t.Errorf("%d warnings, want one for each port", warnings)
	}
	r.put(n, "k", "v")
	r.await("a probe passes", func() bool {
		code, _ := r.fetch(n, "/healthz")
		return code == http.StatusOK
	})
}

func TestPebbleGetsItsShareOfTheOpenFiles(t *testing.T) {
	r := newRig(t)
	cfg := r.config()
	cfg.OpenFiles = 2048
	r.start(cfg)
	names, err := filepath.Glob(filepath.Join(cfg.Data, "*", "OPTIONS-*"))
	if r.must(err); len(names) != 1 {
		t.Fatalf("Pebble's options are in %v", names)
	}
	options, err := os.ReadFile(names[0])
	if r.must(err); !strings.Contains(string(options), "max_open_files=512\n") {
		t.Errorf("Pebble was not given a quarter of the files:\n%s", options)
	}
}
