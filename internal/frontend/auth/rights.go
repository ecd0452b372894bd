package auth

import (
	"fmt"
	"net/http"
	"sort"
	"sync/atomic"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// Gate authorizes the calls that reach a node, by the node's copy of the cluster record.
type Gate struct {
	// WebRefused, unless nil, is told why a request to the HTTP port is refused.
	WebRefused func(r *http.Request, reason string)

	book  *peer.AddressBook
	certs *certs.Dir
	lease Lease
	// rules has the rule of each gRPC method that anybody may call.
	rules map[string]rule
	// index caches the rights that the newest record gives.
	index atomic.Pointer[grantIndex]
}

// NewGate makes the gate of the node that keeps book. With a nil dir the node has no certificates, and the gate is on
// no call's path.
func NewGate(book *peer.AddressBook, dir *certs.Dir, lease Lease, frontEnds ...FrontEnd) *Gate {
	return &Gate{book: book, certs: dir, lease: lease, rules: newRules(frontEnds)}
}

// BarsIn looks up barred certificates in the newest record of an address book.
func BarsIn(book *peer.AddressBook) certs.Bars {
	return func(key meta.Fingerprint) (bool, <-chan struct{}) {
		view := book.View()
		return view.Record.Bars(key), view.Outdated
	}
}

// grantIndex is the rights that one version of the cluster record gives, by user.
type grantIndex struct {
	record *wire.Cluster
	users  map[string]Rights
}

// Rights is what one user may do at one time. Each of its On methods returns nil, or the reason for a denial.
type Rights struct {
	user  string
	admin bool
	// withheld says that the user has grants which are not in force.
	withheld bool
	// The ranges in each list ascend and do not touch. Every writable key is readable.
	readable, writable []meta.Range
}

// rightsOf gives a user's rights by the newest record. The built-in users, root and node, have all rights.
func (g *Gate) rightsOf(user string) Rights {
	if meta.BuiltIn(user) {
		return Rights{user: user, admin: true, readable: everything, writable: everything}
	}
	record, known := g.book.View().Record, g.index.Load()
	if known == nil || known.record != record {
		known = newGrantIndex(record)
		g.index.Store(known)
	}
	found := known.users[user]
	found.user = user
	return found
}

var everything = []meta.Range{{}}

func newGrantIndex(record *wire.Cluster) *grantIndex {
	users := map[string]Rights{}
	for _, grant := range record.GetGrants() {
		r, keys := users[grant.User], meta.Prefix(string(grant.Prefix))
		if grant.Withheld {
			r.withheld = true
			users[grant.User] = r
			continue
		}
		r.admin = r.admin || grant.Right == api.Right_ADMIN
		r.readable = append(r.readable, keys)
		if grant.Right >= api.Right_WRITE {
			r.writable = append(r.writable, keys)
		}
		users[grant.User] = r
	}
	for user, r := range users {
		r.readable, r.writable = meta.Union(r.readable), meta.Union(r.writable)
		users[user] = r
	}
	return &grantIndex{record: record, users: users}
}

func (r *Rights) granted(right api.Right) []meta.Range {
	if right == api.Right_WRITE {
		return r.writable
	}
	return r.readable
}

// Lacking lists in order the ranges on which the user lacks a right.
func (r *Rights) Lacking(right api.Right) []meta.Range { return meta.Gaps(r.granted(right)) }

// grantedRange finds the granted range that holds a key. It is on the path of every call, and allocates nothing.
func (r *Rights) grantedRange(right api.Right, key []byte) (granted meta.Range, found bool) {
	ranges := r.granted(right)
	above := sort.Search(len(ranges), func(i int) bool { return ranges[i].Start > string(key) })
	if above == 0 {
		return granted, false
	}
	granted = ranges[above-1]
	return granted, granted.End == "" || string(key) < granted.End
}

// OnKeys requires a right on each of some keys.
func (r *Rights) OnKeys(right api.Right, keys ...[]byte) error {
	for _, key := range keys {
		if _, found := r.grantedRange(right, key); !found {
			return r.lacks(right, meta.Only(string(key)))
		}
	}
	return nil
}

// OnRange requires a right on every key of a range. A range that is granted only in part is denied, since the caller would
// take an answer about that part for the whole.
func (r *Rights) OnRange(right api.Right, keys meta.Range) error {
	if granted, found := r.grantedRange(right, []byte(keys.Start)); !found || !keys.Empty() && !granted.Covers(keys) {
		return r.lacks(right, keys)
	}
	return nil
}

// OnSpans requires the right to read each of some ranges.
func (r *Rights) OnSpans(spans ...*api.Span) error {
	return FirstDenial(spans, func(span *api.Span) error { return r.OnRange(api.Right_READ, meta.RangeFrom(span)) })
}

// OnConditions requires the right to read the key of each of a transaction's conditions.
func (r *Rights) OnConditions(conditions []*api.Condition) error {
	return FirstDenial(conditions, func(condition *api.Condition) error { return r.OnKeys(api.Right_READ, condition.Key) })
}

// FirstDenial authorizes the parts of a request in order, and returns the first denial, or nil if all are allowed.
func FirstDenial[Part any](parts []Part, authorize func(Part) error) error {
	for _, part := range parts {
		if denial := authorize(part); denial != nil {
			return denial
		}
	}
	return nil
}

// OnCluster requires the admin right.
func (r *Rights) OnCluster() error {
	if !r.admin {
		return fmt.Errorf("the user %q lacks the admin right on the cluster; %s", r.user, r.advice())
	}
	return nil
}

// advice ends a denial by saying how the user can get the right.
func (r *Rights) advice() string {
	if r.withheld {
		return "a restore or a recovery has withheld grants of theirs, which an admin can give back with `shardctl reinstate`"
	}
	return "an admin can give it with `shardctl grant`"
}

func (r *Rights) lacks(right api.Right, keys meta.Range) error {
	return fmt.Errorf("the user %q lacks the %s right on %s; %s", r.user, meta.RightName(right), keys.Words(), r.advice())
}

// OnAnyKey requires that the user has some grant.
func (r *Rights) OnAnyKey() error {
	if len(r.readable) == 0 {
		return fmt.Errorf("the user %q lacks the read, write and admin rights on every key; %s", r.user, r.advice())
	}
	return nil
}

// NoRule is the denial of a method or a request for which nobody has written a rule.
func NoRule(what string) error {
	return fmt.Errorf("this node has no rule for %.100s, so nobody may use it", what)
}
