package serial

import (
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

const (
	ttl                = 10 * time.Second
	lease meta.LeaseID = 7
)

// tale is a history that is made up, one call after another.
type tale struct {
	*History
	now time.Duration
	log []Change
}

func put(key, value string, id meta.LeaseID) Txn {
	return Txn{Then: []Op{{Kind: Put, Keys: meta.Only(key), Value: value, Lease: id}}}
}

func (t *tale) put(key, value string, id meta.LeaseID, revision meta.Revision) {
	t.Txn("writer", put(key, value, id))(Answer{Header: revision, Numbered: true}, nil)
	t.log = append(t.log, Change{Key: key, Value: value, Revision: revision})
}

func (t *tale) read(at meta.Revision, answer Answer) {
	t.Txn("reader", Txn{Then: []Op{{Kind: Read}}, At: at})(answer, nil)
}

func (t *tale) vanish(revision meta.Revision, keys ...string) {
	for _, key := range keys {
		t.log = append(t.log, Change{Key: key, Revision: revision, Deleted: true})
	}
	t.Txn("reader", Txn{})(Answer{Header: revision}, nil)
}

func (t *tale) lease(kind LeaseKind, found bool) {
	t.Lease("holder", LeaseOp{Kind: kind, ID: lease, TTL: ttl})(found, nil)
}

func (t *tale) revoke(revision meta.Revision, keys ...string) {
	end := t.Lease("holder", LeaseOp{Kind: Revoke, ID: lease, TTL: ttl})
	t.vanish(revision, keys...)
	end(true, nil)
}

func (t *tale) loseDelete(key string) {
	t.Txn("writer", Txn{Then: []Op{{Kind: Delete, Keys: meta.Only(key)}}})(Answer{}, router.ErrUnknownOutcome)
}

func TestEachBrokenPromiseIsFound(t *testing.T) {
	a := Row{Key: "a", Value: "1", Revision: 2, EtcdFields: meta.EtcdFields{Created: 2, Puts: 1, Lease: lease}}
	b := Row{Key: "b", Value: "2", Revision: 3, EtcdFields: meta.EtcdFields{Created: 3, Puts: 1, Lease: lease}}
	// Each tale goes on from a lease with those two keys.
	for name, c := range map[string]struct {
		tell func(*tale)
		want string
	}{
		"a sound read":         {func(t *tale) { t.read(0, Answer{Header: 3, Pages: []Page{{Rows: []Row{a, b}, Count: new(int64(2))}}}) }, ""},
		"a stale header":       {func(t *tale) { t.read(0, Answer{Header: 2, Pages: []Page{{Rows: []Row{a}}}}) }, "began after revision 3"},
		"a missing row":        {func(t *tale) { t.read(0, Answer{Header: 3, Pages: []Page{{Rows: []Row{a}}}}) }, "should be"},
		"a wrong count":        {func(t *tale) { t.read(2, Answer{Pages: []Page{{Rows: []Row{a}, Count: new(int64(2))}}}) }, "should be"},
		"a write below a mark": {func(t *tale) { t.Watch("watcher", meta.Range{}, 3)(News{Revision: 4}); t.put("c", "3", 0, 4) }, "began after revision 4"},
		"a missed event":       {func(t *tale) { t.Watch("watcher", meta.Range{}, 1)(News{Revision: 3, Events: []Event{{Row: b}}}) }, "should be"},
		"a wrong previous row": {func(t *tale) { t.Watch("watcher", meta.Range{}, 2)(News{3, []Event{{Row: b, Previous: &a}}}) }, "should be"},
		"a skipped revision":   {func(t *tale) { t.put("c", "3", 0, 5) }, "revision 4 changed nothing"},
		"a lost write":         {func(t *tale) { t.put("c", "3", 0, 4); t.log = t.log[:2] }, "changed:"},
		"a shared revision": {func(t *tale) {
			end := t.Txn("rival", put("d", "4", 0))
			t.put("c", "3", 0, 4)
			end(Answer{Header: 4, Numbered: true}, nil)
		}, "shares its revision"},
		"a wrong branch": {func(t *tale) {
			t.Txn("writer", Txn{If: []Compare{{Key: "a", Field: Version, Number: 1}}})(Answer{Header: 3, Failed: true}, nil)
		}, "failed=false"},
		"a delete of unknown outcome": {func(t *tale) { t.loseDelete("a"); t.vanish(4, "a") }, ""},
		"one that applies twice":      {func(t *tale) { t.loseDelete("a"); t.vanish(4, "a"); t.put("a", "3", 0, 5); t.vanish(6, "a") }, "nothing accounts"},

		"a revocation":             {func(t *tale) { t.revoke(4, "a", "b"); t.lease(Grant, false); t.put("a", "3", lease, 5) }, ""},
		"an expiry":                {func(t *tale) { t.now = ttl; t.vanish(4, "a", "b"); t.lease(Renew, false) }, ""},
		"an early expiry":          {func(t *tale) { t.now = ttl / 2; t.lease(Renew, true); t.now = ttl; t.vanish(4, "a", "b") }, "too soon"},
		"an expiry in two steps":   {func(t *tale) { t.now = ttl; t.vanish(4, "a"); t.vanish(5, "b") }, "neither a call nor"},
		"keys that outlive":        {func(t *tale) { t.revoke(3) }, "outlived"},
		"a put on a revoked lease": {func(t *tale) { t.revoke(4, "a", "b"); t.put("c", "3", lease, 5) }, "went on to get"},
		"a key that is not listed": {func(t *tale) { t.Inspect("holder", lease)(true, [][]byte{[]byte("a")}, nil) }, "never had"},
		"a lease that comes back":  {func(t *tale) { t.revoke(4, "a", "b"); t.lease(Renew, true) }, "no grant since"},

		"a false future":     {func(t *tale) { t.read(3, Answer{Refusal: Future}) }, "began after revision 3"},
		"a false compaction": {func(t *tale) { t.Compact("compactor", 2)(nil); t.read(2, Answer{Refusal: Compacted}) }, "nobody had asked"},
		"a compacted read":   {func(t *tale) { t.Compact("compactor", 3)(nil); t.read(2, Answer{Pages: []Page{{Rows: []Row{a}}}}) }, "COMPACT 3"},
	} {
		told := &tale{}
		told.History = NewHistory(func() time.Duration { return told.now })
		told.lease(Grant, false)
		told.put(a.Key, a.Value, lease, a.Revision)
		told.put(b.Key, b.Value, lease, b.Revision)
		c.tell(told)
		_, err := told.Check(told.log, Promises{FullTerms: true, Dense: true})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gives the error %v, want one with %q, in:\n%v", name, err, c.want, told)
		}
	}
}
