package wire

import (
	"cmp"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// FindBar gives a certificate's place among those that are barred, or the place that it would take. The record may be nil.
func (x *Cluster) FindBar(key meta.Fingerprint) (at int, barred bool) {
	return slices.BinarySearchFunc(x.GetBarred(), key, func(c *api.Certificate, key meta.Fingerprint) int {
		return cmp.Compare(meta.Fingerprint(c.Fingerprint), key)
	})
}

// Bars reports whether a certificate is barred.
func (x *Cluster) Bars(key meta.Fingerprint) bool {
	_, barred := x.FindBar(key)
	return barred
}

// A revoke or a bar is settled once a majority of the members have synced it. Any half of the members includes one of
// those, so the newest copy of the record among them has it.

// Settles reports whether a change is settled once this many members have it.
func (x *Cluster) Settles(members int) bool { return 2*members > x.Serving() }

// KnownTo reports whether every settled change is known to at least one of any this many members.
func (x *Cluster) KnownTo(members int) bool { return !x.Settles(x.Serving() - members) }
