package server_test

import (
	"context"
	"crypto/rand"
	"net"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/mocknet"
)

// proxied is a node that is reached only through a proxy.
type proxied struct {
	*node
	proxy *mocknet.Proxy
}

func (r *rig) startProxied(join ...*node) proxied {
	r.Helper()
	free, err := net.Listen("tcp", r.anyPort)
	r.must(err)
	proxy, err := mocknet.StartProxy(r.anyPort, free.Addr().String(), mocknet.Path{})
	r.must(err)
	r.Cleanup(proxy.Close)
	r.must(free.Close())
	cfg := r.config(join...)
	cfg.Listen, cfg.Advertise = free.Addr().String(), proxy.Addr()
	return proxied{r.start(cfg), proxy}
}

// beforeKeepalive ends before gRPC's keepalive can have closed a connection that is dropped now.
func (r *rig) beforeKeepalive() context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, 14*time.Second)
	r.Cleanup(cancel)
	return ctx
}

// watch follows one key. The function that it gives waits for a put of it.
func (r *rig) watch(c *client.Client, key string) (awaitPut func(context.Context)) {
	r.Helper()
	ctx, cancel := context.WithCancel(r.ctx)
	established, ended := make(chan struct{}, 1), make(chan error, 1)
	go func() {
		for change, err := range c.Watch(ctx, client.Key(key), 0) {
			if err != nil || len(change.Events) > 0 {
				close(established)
				ended <- err
				return
			}
			select {
			case established <- struct{}{}:
			default:
			}
		}
	}()
	r.Cleanup(cancel)
	<-established
	return func(limit context.Context) {
		r.Helper()
		defer context.AfterFunc(limit, cancel)()
		r.must(<-ended)
	}
}

func TestEveryConnectionIsDroppedWithoutNotice(t *testing.T) {
	r := newRig(t)
	first := r.startProxied()
	nodes := []proxied{first, r.startProxied(first.node), r.startProxied(first.node)}
	c := r.dial(first.node)
	_, err := c.Admin().Init(r.ctx, 3, nil)
	r.must(err)
	lock, err := c.Lock(r.ctx, "lock")
	r.must(err)
	awaitPut := r.watch(r.dial(first.node), "k")

	for _, n := range nodes {
		n.proxy.Drop()
	}
	soon := r.beforeKeepalive()
	_, err = c.Put(soon, "k", []byte("v"))
	r.must(err)
	awaitPut(soon)
	select {
	case <-lock.Done():
		t.Error("the lock was lost")
	default:
		r.must(lock.Unlock(soon))
	}
}

func TestAClientOutlivesEveryNodeThatItKnew(t *testing.T) {
	for name, closes := range map[string]bool{"whose address refuses": true, "whose address is silent": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			old := r.startProxied()
			host, port, _ := net.SplitHostPort(old.Addr())
			service := rand.Text() + ".test"
			mocknet.Names().Set(service, host)
			c, err := client.Dial(r.ctx, client.Config{Endpoints: []string{net.JoinHostPort(service, port)}})
			r.must(err)
			defer c.Close()
			_, err = c.Admin().Init(r.ctx, 1, nil)
			r.must(err)
			_, err = c.Put(r.ctx, "k", []byte("v"))
			r.must(err)

			// From here on the client hears nothing, as if it were suspended.
			old.proxy.Drop()
			cfg := r.config(old.node)
			newHost, _, _ := net.SplitHostPort(ownLoopback())
			if newHost == host {
				t.Skip("this system has only one loopback address")
			}
			cfg.Listen = net.JoinHostPort(newHost, port)
			replacement := r.start(cfg)
			r.awaitMember(replacement)
			r.must(r.dial(replacement).Admin().Decommission(r.ctx, 1, nil))
			r.must(old.Close())
			if closes {
				old.proxy.Close()
			}
			mocknet.Names().Set(service, newHost)

			got, err := c.Get(r.beforeKeepalive(), "k")
			if r.must(err); string(got.Value) != "v" {
				t.Errorf("k holds %q", got.Value)
			}
		})
	}
}
