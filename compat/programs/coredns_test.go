package programs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/shardd/shardd/compat/internal/rig"
	"github.com/shardd/shardd/internal/test/expect"
)

func TestCoreDNSServesRecords(t *testing.T) {
	t.Parallel()
	const web = "/skydns/test/example/web/"
	store, ports := rig.For(t, rig.Options{Cuts: []string{web + "b"}}), rig.Ports(t)
	config := filepath.Join(t.TempDir(), "Corefile")
	expect.NoError(t, os.WriteFile(config, fmt.Appendf(nil, "example.test:%d {\nbind 127.0.0.1\nerrors\netcd {\nendpoint %s\n}\n}\n",
		ports.Port(0), strings.Join(store.URLs(), " ")), 0o600))
	rig.Background(t, "coredns", "-conf", config)
	resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, ports.Address(0))
	}}
	resolve := func(name string) (string, error) {
		hosts, err := resolver.LookupHost(t.Context(), name+".example.test.")
		slices.Sort(hosts)
		return strings.Join(hosts, " "), err
	}
	resolves := func(name, want string) {
		t.Helper()
		got, err := resolve(name)
		expect.NoError(t, err)
		expect.Equal(t, "the addresses of "+name, got, want)
	}

	c := store.Client(t)
	lease := expect.Must(c.Grant(t.Context(), 600)).ID
	expect.Must(c.Put(t.Context(), web+"a", `{"host": "127.0.0.11"}`))
	expect.Must(c.Put(t.Context(), web+"c", `{"host": "127.0.0.12"}`, clientv3.WithLease(lease)))
	rig.Await(t, func() error {
		_, err := resolve("web")
		return err
	})
	resolves("web", "127.0.0.11 127.0.0.12")
	resolves("c.web", "127.0.0.12")

	expect.Must(c.Revoke(t.Context(), lease))
	resolves("web", "127.0.0.11")
	_, err := resolve("c.web")
	if failure, ok := errors.AsType[*net.DNSError](err); !ok || !failure.IsNotFound {
		t.Errorf("looking up a name whose lease is gone gives %v", err)
	}
}
