package server_test

import (
	"context"
	"crypto/rand"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/mocknet"
)

// service is one name that stands for several hosts on one port, as a headless Service does.
type service struct {
	*rig
	name, port string
	// hosts[0] takes connections and never answers.
	hosts []string
}

func (r *rig) service(nodes int) *service {
	r.Helper()
	network, _, several := strings.Cut(r.anyPort, ".2:0")
	if !several {
		r.Skip("this system has only one loopback address")
	}
	s := &service{rig: r, name: rand.Text() + ".test"}
	for _, last := range []string{"3", "4", "5", "6"}[:1+nodes] {
		s.hosts = append(s.hosts, network+"."+last)
	}
	silent, err := net.Listen("tcp", s.hosts[0]+":0")
	r.must(err)
	r.Cleanup(func() { _ = silent.Close() })
	_, s.port, _ = net.SplitHostPort(silent.Addr().String())
	mocknet.Names().Set(s.name, s.hosts...)
	return s
}

func (s *service) address() string { return net.JoinHostPort(s.name, s.port) }

// startOn runs a node that joins the service, and advertises a name of its own, which is slow to resolve.
func (s *service) startOn(host string, delay time.Duration) *node {
	s.Helper()
	cfg, own := s.config(), rand.Text()+".test"
	mocknet.Names().Set(own, host)
	mocknet.Names().Delay(own, delay)
	cfg.Listen, cfg.Advertise, cfg.Join = net.JoinHostPort(host, s.port), net.JoinHostPort(own, s.port), []string{s.address()}
	return s.start(cfg)
}

func (s *service) connect() *client.Client {
	s.Helper()
	c, err := client.Dial(s.ctx, client.Config{Endpoints: []string{s.address()}})
	s.must(err)
	s.Cleanup(func() { _ = c.Close() })
	return c
}

func TestOneNameStandsForAllTheNodes(t *testing.T) {
	for name, delay := range map[string]time.Duration{"quick lookups": 0, "slow lookups": 3500 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			s := newRig(t).service(3)
			mocknet.Names().Delay(s.name, delay)
			for _, host := range s.hosts[1:] {
				s.startOn(host, delay)
			}
			c := s.connect()
			_, err := c.Admin().Init(s.ctx, 3, nil)
			s.must(err)
			_, err = c.Put(s.ctx, "k", []byte("v"))
			s.must(err)
		})
	}
}

func TestANodeThatHasFoundOnlyItselfSaysSo(t *testing.T) {
	s := newRig(t).service(2)
	mocknet.Names().Set(s.name, s.hosts[1], s.hosts[2])
	lone := s.startOn(s.hosts[1], 0)

	brief, cancel := context.WithTimeout(s.ctx, time.Second)
	defer cancel()
	_, err := s.connect().Get(brief, "k")
	_, plainErr := api.NewKVClient(s.plain(lone)).Get(s.ctx, &api.GetRequest{Key: []byte("k")})
	for _, err := range []error{err, plainErr} {
		if err == nil || !strings.Contains(err.Error(), "found only itself") || strings.Contains(err.Error(), "shardctl init") {
			t.Errorf("the error is %v, want that the node has found only itself, and no advice to run init", err)
		}
	}
	// There may be a cluster at the address that has not answered.
	if got := s.askInit(lone, 1).WaitingFor; !strings.Contains(got, "found only itself") {
		t.Errorf("init is waiting for %q", got)
	}

	mocknet.Names().Set(s.name, s.hosts[1])
	s.await("init founds a cluster of the one node that the name stands for", func() bool { return s.askInit(lone, 1).Created })
}

func TestANodeReportsAJoinAddressThatDoesNotResolve(t *testing.T) {
	r := newRig(t)
	cfg := r.config()
	cfg.Join = []string{"nowhere.test:7400"}
	n := r.start(cfg)
	const want = "the lookup of nowhere.test failed (no such host)"
	r.await("the node reports the lookup", func() bool { return strings.Contains(r.hello(n).NotJoined, want) })
	if got := r.askInit(n, 1).WaitingFor; !strings.Contains(got, want) {
		t.Errorf("init is waiting for %q", got)
	}
}

func TestAddressesWithAnIPv6Zone(t *testing.T) {
	r := newRig(t)
	loopback, err := net.InterfaceByIndex(1)
	r.must(err)
	r.anyPort = "[::1%" + loopback.Name + "]:0"
	probe, err := net.Listen("tcp", r.anyPort)
	if err != nil {
		t.Skip("this system has no IPv6:", err)
	}
	r.must(probe.Close())
	nodes := r.nodes(3)
	_, err = r.dial(nodes[2]).Admin().Init(r.ctx, 3, nil)
	r.must(err)
	r.put(nodes[0], "k", "v")
	r.wantValue(nodes[1], "k", "v")
}
