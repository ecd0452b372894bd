// Package auth decides who may do what. Every path into a node with certificates asks here, and nowhere else.
//
// The rules are three tables, and what they do not list is refused: methods.go has gRPC's methods, plain.go the keys
// of the plain calls, and batch.go the requests on a Go client's stream. A node that passes a call on has judged it,
// and other nodes trust that; only a relayed stream is judged at its far end.
package auth

import (
	"fmt"
	"sort"
	"sync/atomic"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// Gate judges by a node's copy of the cluster record.
type Gate struct {
	book  *peer.Book
	certs *certs.Dir
	lease Lease
	index atomic.Pointer[index]
}

// NewGate makes the gate of the node that keeps book. Without certificates it stands open, and is on no call's path.
func NewGate(book *peer.Book, dir *certs.Dir, lease Lease) *Gate {
	return &Gate{book: book, certs: dir, lease: lease}
}

// BarsIn gives the bars of a book's record, as it changes.
func BarsIn(book *peer.Book) certs.Bars {
	return func(key meta.Fingerprint) (bool, <-chan struct{}) {
		view := book.View()
		return view.Record.Bars(key), view.Outdated
	}
}

// index is one record's grants, by user.
type index struct {
	record *wire.Cluster
	users  map[string]rights
}

// rights is what one user may do at one time. The ranges ascend and do not touch.
type rights struct {
	user  string
	admin bool
	// withheld says that the user has grants which are not in force.
	withheld           bool
	readable, writable []meta.Range
}

func (g *Gate) rightsOf(user string) rights {
	if meta.BuiltIn(user) {
		return rights{user: user, admin: true, readable: everything, writable: everything}
	}
	record, known := g.book.View().Record, g.index.Load()
	if known == nil || known.record != record {
		known = newIndex(record)
		g.index.Store(known)
	}
	found := known.users[user]
	found.user = user
	return found
}

var everything = []meta.Range{{}}

func newIndex(record *wire.Cluster) *index {
	users := map[string]rights{}
	for _, grant := range record.GetGrants() {
		r, keys := users[grant.User], meta.Prefix(string(grant.Prefix))
		if grant.Withheld {
			r.withheld = true
			users[grant.User] = r
			continue
		}
		r.admin, r.readable = r.admin || grant.Right == api.Right_ADMIN, append(r.readable, keys)
		if grant.Right >= api.Right_WRITE {
			r.writable = append(r.writable, keys)
		}
		users[grant.User] = r
	}
	for user, r := range users {
		r.readable, r.writable = meta.Union(r.readable), meta.Union(r.writable)
		users[user] = r
	}
	return &index{record: record, users: users}
}

// around finds the granted range that holds a key. It is on the path of every call, and allocates nothing.
func (r *rights) around(right api.Right, key []byte) (granted meta.Range, found bool) {
	ranges := r.readable
	if right == api.Right_WRITE {
		ranges = r.writable
	}
	above := sort.Search(len(ranges), func(i int) bool { return ranges[i].Start > string(key) })
	if above == 0 {
		return granted, false
	}
	granted = ranges[above-1]
	return granted, granted.End == "" || string(key) < granted.End
}

func (r *rights) onKeys(right api.Right, keys ...[]byte) error {
	for _, key := range keys {
		if _, found := r.around(right, key); !found {
			return r.lacks(right, meta.Only(string(key)))
		}
	}
	return nil
}

// onRange refuses a range that is granted only in part. To give the rest would pass for the whole.
func (r *rights) onRange(right api.Right, keys meta.Range) error {
	if granted, found := r.around(right, []byte(keys.Start)); !found || !keys.Empty() && !granted.Covers(keys) {
		return r.lacks(right, keys)
	}
	return nil
}

func (r *rights) onSpans(spans ...*api.Span) error {
	for _, span := range spans {
		if err := r.onRange(api.Right_READ, meta.RangeFrom(span)); err != nil {
			return err
		}
	}
	return nil
}

func (r *rights) onConditions(conditions []*api.Condition) error {
	for _, condition := range conditions {
		if err := r.onKeys(api.Right_READ, condition.Key); err != nil {
			return err
		}
	}
	return nil
}

func (r *rights) onCluster() error {
	if !r.admin {
		return fmt.Errorf("the user %q lacks the admin right on the cluster; %s", r.user, r.advice())
	}
	return nil
}

func (r *rights) advice() string {
	if r.withheld {
		return "a restore or a recovery has withheld grants of theirs, which an admin can give back with `shardctl reinstate`"
	}
	return "an admin can give it with `shardctl grant`"
}

func (r *rights) lacks(right api.Right, keys meta.Range) error {
	return fmt.Errorf("the user %q lacks the %s right on %s; %s", r.user, meta.RightName(right), keys.Words(), r.advice())
}

func (r *rights) lacksAll() error {
	return fmt.Errorf("the user %q lacks the read, write and admin rights on every key; %s", r.user, r.advice())
}

func errNoRule(what string) error {
	return fmt.Errorf("this node has no rule for %.100s, so nobody may use it", what)
}
