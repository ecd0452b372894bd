// Package rig starts the servers that the tests of this module talk to. Each test can also be run against a real etcd,
// which shows that a failure is shardd's and not the test's.
package rig

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// Generous is the deadline of whatever must succeed. It is there to end a hang, and measures nothing.
const Generous = 2 * time.Minute

var onEtcd = flag.Bool("etcd", false, "put a real etcd in shardd's place, to test the test")

// OnEtcd reports whether a real etcd is in shardd's place.
func OnEtcd() bool { return *onEtcd }

// Store is a cluster that serves etcd's API.
type Store struct {
	// Endpoints has the address of each node.
	Endpoints []string
	// Admin is nil if the store is a real etcd.
	Admin *client.Admin

	members []Member
	// nodes is nil unless the store is shardd with a process for each node.
	nodes *processes.Cluster
	// release is run backwards once the members are gone.
	release []func()
}

// Member is one process of a Store.
type Member interface {
	Start() error
	Kill()
	Freeze()
	Thaw()
	Exited() bool
	LogTail() string
}

// Options are the choices for a new Store.
type Options struct {
	// Cuts are keys at which shards start.
	Cuts []string
	// Apart gives three nodes a process each, so that they can fail one at a time.
	Apart bool
	// Progress, unless zero, is how often a watch with progress_notify must hear of progress.
	Progress time.Duration
}

// Start returns an empty store that serves.
func Start(ctx context.Context, options Options) (*Store, error) {
	return start(ctx, options, *onEtcd)
}

func start(ctx context.Context, options Options, etcd bool) (*Store, error) {
	ctx, cancel := context.WithTimeout(ctx, Generous)
	defer cancel()
	s := &Store{}
	begin := s.startShardd
	if etcd {
		begin = s.startEtcd
	}
	if err := begin(ctx, options); err != nil {
		return nil, errors.Join(fmt.Errorf("%w\n%s", err, s.Logs()), s.Close())
	}
	return s, nil
}

// For returns a store that lasts as long as a test.
func For(t *testing.T, options Options) *Store {
	t.Helper()
	return startFor(t, options, *onEtcd)
}

// Oracle returns a real etcd that lasts as long as a test.
func Oracle(t *testing.T) *Store {
	t.Helper()
	return startFor(t, Options{}, true)
}

func startFor(t *testing.T, options Options, etcd bool) *Store {
	t.Helper()
	s, err := start(t.Context(), options, etcd)
	expect.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() && options.Apart {
			t.Log(s.Logs())
		}
		expect.NoError(t, s.Close())
	})
	return s
}

// URLs is Endpoints as etcd's clients write them.
func (s *Store) URLs() (urls []string) {
	for _, endpoint := range s.Endpoints {
		urls = append(urls, "http://"+endpoint)
	}
	return urls
}

// Client returns etcd's own client, for the length of a test. It spreads its calls over the nodes.
func (s *Store) Client(t *testing.T) *clientv3.Client {
	t.Helper()
	c, err := clientv3.New(clientv3.Config{Endpoints: s.Endpoints, Logger: zap.NewNop()})
	expect.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// Logs is the end of each member's log.
func (s *Store) Logs() (logs string) {
	for i, member := range s.members {
		logs += fmt.Sprintf("--- member %d\n%s", i+1, member.LogTail())
	}
	return logs
}

// Close kills the members and deletes their data. It fails if one had stopped by itself.
func (s *Store) Close() (err error) {
	for i, member := range s.members {
		if member.Exited() {
			err = errors.Join(err, fmt.Errorf("member %d had stopped:\n%s", i+1, member.LogTail()))
		}
		member.Kill()
	}
	for _, release := range slices.Backward(s.release) {
		release()
	}
	return err
}

// reserve finds ports and a directory, which the store keeps until it is closed.
func (s *Store) reserve() (*processes.Ports, string, error) {
	ports, err := processes.ReservePorts()
	if err != nil {
		return nil, "", err
	}
	s.release = append(s.release, ports.Release)
	dir, err := os.MkdirTemp("", "shardd-compat-")
	if err != nil {
		return nil, "", err
	}
	s.release = append(s.release, func() { os.RemoveAll(dir) })
	return ports, dir, nil
}
