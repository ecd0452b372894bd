package controlplane

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/shardd/shardd/internal/flow"
)

const (
	sampleEvery = 500 * time.Millisecond
	rewatchRest = 50 * time.Millisecond
)

// kind is where some objects are, in the API and in the store.
type kind struct{ path, prefix string }

var (
	pods       = kind{"/api/v1/namespaces/default/pods", "/registry/pods/default/"}
	configMaps = kind{"/api/v1/namespaces/default/configmaps", "/registry/configmaps/default/"}
)

// snapshot is the state at a revision.
type snapshot struct {
	revision int64
	state    state
}

// stored reads a kind from the store itself, past the API server and its cache.
func (k kind) stored(ctx context.Context, store *clientv3.Client) (snapshot, error) {
	answer, err := store.Get(ctx, k.prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return snapshot{}, err
	}
	s := snapshot{answer.Header.Revision, state{}}
	for _, kv := range answer.Kvs {
		s.state[strings.TrimPrefix(string(kv.Key), k.prefix)] = kv.ModRevision
	}
	return s, nil
}

type change struct {
	name     string
	revision int64
	deleted  bool
}

func (s state) apply(c change) {
	if c.deleted {
		delete(s, c.name)
	} else {
		s[c.name] = c.revision
	}
}

// stretch is a list and all the changes that watches then gave. It ends if the API server says to list again, which
// it may when a compaction has overtaken it.
type stretch struct {
	listed  snapshot
	changes []change
	// now is the list with the changes applied.
	now snapshot
}

func (s *stretch) covers(revision int64) bool {
	return s.listed.revision <= revision && revision <= s.now.revision
}

func (s *stretch) at(revision int64) state {
	then := maps.Clone(s.listed.state)
	for _, c := range s.changes {
		if c.revision <= revision {
			then.apply(c)
		}
	}
	return then
}

// mirror follows one kind through the API server's watches, and takes samples of it from the store to hold them to.
type mirror struct {
	kind
	api   *api
	store *clientv3.Client

	mu        sync.Mutex
	stretches []*stretch
	samples   []snapshot
}

func (m *mirror) sample(ctx context.Context) {
	for flow.Sleep(ctx, sampleEvery) {
		if s, err := m.stored(ctx, m.store); err == nil {
			m.samples = append(m.samples, s)
		}
	}
}

func (m *mirror) follow(ctx context.Context, t *testing.T) {
	for flow.Sleep(ctx, rewatchRest) {
		var list object
		if m.api.do(ctx, http.MethodGet, m.path, "", &list) != nil {
			continue
		}
		s := &stretch{listed: snapshot{list.Metadata.Revision, list.state()}, now: snapshot{list.Metadata.Revision, list.state()}}
		m.mu.Lock()
		m.stretches = append(m.stretches, s)
		m.mu.Unlock()
		for m.watch(ctx, t, s) {
			flow.Sleep(ctx, rewatchRest)
		}
	}
}

// watch adds to a stretch until the watch ends, and reports whether another may go on from there.
func (m *mirror) watch(ctx context.Context, t *testing.T, s *stretch) (resumable bool) {
	stream, err := m.api.open(ctx, http.MethodGet, fmt.Sprintf("%s?watch=1&resourceVersion=%d", m.path, s.now.revision), "")
	if err != nil {
		return false
	}
	defer stream.Close()
	for decoder := json.NewDecoder(stream); ; {
		var event struct {
			Type   string
			Object object
		}
		if decoder.Decode(&event) != nil {
			return true
		}
		if event.Type == "ERROR" {
			return false
		}
		c := change{event.Object.Metadata.Name, event.Object.Metadata.Revision, event.Type == "DELETED"}
		m.mu.Lock()
		if _, exists := s.now.state[c.name]; exists == (event.Type == "ADDED") || c.revision <= s.now.revision {
			t.Errorf("a watch that was at revision %d gives %s %s at %d (it had the object: %t)", s.now.revision, event.Type, c.name, c.revision, exists)
		}
		s.changes, s.now.revision = append(s.changes, c), c.revision
		s.now.state.apply(c)
		m.mu.Unlock()
	}
}

// caughtUp fails while the watch's copy differs from the store.
func (m *mirror) caughtUp(ctx context.Context) error {
	want, err := m.stored(ctx, m.store)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.stretches) == 0 {
		return fmt.Errorf("%s was never listed", m.path)
	}
	return differ(m.stretches[len(m.stretches)-1].now.state, want)
}

func differ(watched state, stored snapshot) error {
	for _, names := range []state{watched, stored.state} {
		for name := range names {
			if watched[name] != stored.state[name] {
				return fmt.Errorf("at revision %d the store has %s from %d, and the watch has it from %d",
					stored.revision, name, stored.state[name], watched[name])
			}
		}
	}
	return nil
}

// check holds the stretches to the samples, and to the given writes. Call it once follow and sample have ended.
func (m *mirror) check(t *testing.T, writes []change) {
	var samplesSeen, writesSeen, events int
	for _, s := range m.stretches {
		events += len(s.changes)
		for _, sample := range m.samples {
			if s.covers(sample.revision) {
				samplesSeen++
				if err := differ(s.at(sample.revision), sample); err != nil {
					t.Fatal(err)
				}
			}
		}
		for _, write := range writes {
			if s.covers(write.revision) && write.revision > s.listed.revision {
				writesSeen++
				if !slices.Contains(s.changes, write) {
					t.Fatalf("the watch missed the write of %s at revision %d", write.name, write.revision)
				}
			}
		}
	}
	if samplesSeen == 0 || 2*writesSeen < len(writes) {
		t.Errorf("the watches of %s covered too little to judge", m.path)
	}
	t.Logf("%s: %d events after %d lists agree with %d of %d samples and %d of %d writes",
		m.path, events, len(m.stretches), samplesSeen, len(m.samples), writesSeen, len(writes))
}
