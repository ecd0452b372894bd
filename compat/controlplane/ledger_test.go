package controlplane

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/flow"
)

// ledgerRest is the pause between one caller's calls.
const ledgerRest = 25 * time.Millisecond

// ledger writes ConfigMaps, and holds reads to what was acknowledged before they began. Calls may fail, since nodes do.
type ledger struct {
	api *api

	mu sync.Mutex
	// latest has each object's last acknowledged write, and writes has all of them in order.
	latest        state
	writes        []change
	reads, failed int
}

// write changes a few objects of its own, and now and then makes another. Their names spread over the shards.
func (l *ledger) write(ctx context.Context, writer int) {
	var names []string
	for i := 0; flow.Sleep(ctx, ledgerRest); i++ {
		var written object
		var err error
		if len(names) == 0 || i%20 == 0 {
			name := fmt.Sprintf("%c-%d-%d", 'a'+rand.IntN(26), writer, i)
			if err = l.api.do(ctx, http.MethodPost, configMaps.path, fmt.Sprintf(`{"metadata": {"name": %q}}`, name), &written); err == nil {
				names = append(names, name)
			}
		} else {
			path := configMaps.path + "/" + names[rand.IntN(len(names))]
			err = l.api.do(ctx, http.MethodPatch, path, fmt.Sprintf(`{"data": {"turn": "%d"}}`, i), &written)
		}
		l.mu.Lock()
		if err == nil {
			l.latest[written.Metadata.Name] = written.Metadata.Revision
			l.writes = append(l.writes, change{name: written.Metadata.Name, revision: written.Metadata.Revision})
		} else if ctx.Err() == nil {
			l.failed++
		}
		l.mu.Unlock()
	}
}

// read makes consistent reads: a get, which goes to the store, and a list, which the API server answers from its cache
// once that has reached the store's revision.
func (l *ledger) read(ctx context.Context, t *testing.T) {
	for flow.Sleep(ctx, ledgerRest) && !t.Failed() {
		if known, newest := l.known(); newest != "" {
			var got object
			err := l.api.do(ctx, http.MethodGet, configMaps.path+"/"+newest, "", &got)
			if refused, ok := errors.AsType[*refusal](err); err == nil || ok && refused.code == http.StatusNotFound {
				l.judge(t, "a get", state{newest: known[newest]}, state{newest: got.Metadata.Revision})
			}
		}
		known, _ := l.known()
		var list object
		if l.api.do(ctx, http.MethodGet, configMaps.path, "", &list) == nil {
			l.judge(t, "a list", known, list.state())
		}
	}
}

// known returns what has been acknowledged, and the name of the object that was last.
func (l *ledger) known() (known state, newest string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.writes) > 0 {
		newest = l.writes[len(l.writes)-1].name
	}
	return maps.Clone(l.latest), newest
}

// judge fails the test if a read lacks a write that was known before it.
func (l *ledger) judge(t *testing.T, read string, known, got state) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reads++
	for name, revision := range known {
		if got[name] < revision {
			t.Errorf("%s has %s at revision %d, after its write at %d was acknowledged", read, name, got[name], revision)
			return
		}
	}
}
