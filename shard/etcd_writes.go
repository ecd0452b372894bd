package shard

import (
	"errors"
	"iter"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// This file has what only the writes of an etcd cluster do: keep the fields of etcd's API, and delete ranges.

// withEtcdFields completes the version that some operations on one key leave. An add keeps the key's lease, and a put or a
// delete replaces it with its own.
func withEtcdFields(data *store.ReplicaData, v store.Version, ops ...*wire.Write) store.Version {
	var before meta.EtcdFields
	if !v.Deleted {
		before = data.Fields(v.Key)
	}
	lease := before.Lease
	for _, op := range ops {
		if op.Kind != wire.Write_HOLD {
			v.Place = meta.Place(op.Place)
		}
		if op.Kind == wire.Write_PUT || op.Kind == wire.Write_DELETE {
			lease = meta.LeaseID(op.Lease)
		}
		if op.Kind == wire.Write_DELETE {
			before = meta.EtcdFields{} // A later put creates the key anew.
		}
	}
	if !v.Deleted {
		v.EtcdFields = before.After(v.Revision, lease)
	}
	return v
}

// testedField gives the field of a key that a condition tests, and the number to compare it to. That number is nil for a
// condition that any cluster takes.
func testedField(c *api.Condition, fields meta.EtcdFields) (own int64, given *int64) {
	switch {
	case c.CreateRevision != nil:
		return int64(fields.Created), c.CreateRevision
	case c.Version != nil:
		return fields.Puts, c.Version
	default:
		return int64(fields.Lease), c.Lease
	}
}

func testsEtcdField(c *api.Condition) bool {
	return c.CreateRevision != nil || c.Version != nil || c.Lease != nil
}

// rangeDeleted yields the keys that a part's range deletions find, each with the place of its deletion. The loop's body may
// delete the key that it is given.
func rangeDeleted(data *store.ReplicaData, part *wire.Transaction) iter.Seq2[[]byte, meta.Place] {
	return func(yield func([]byte, meta.Place) bool) {
		for _, d := range part.RangeDeletions {
			for key := range data.LiveKeys(meta.RangeFrom(d.Span), meta.LeaseID(d.Lease)) {
				if !yield(key, meta.Place(d.Place)) {
					return
				}
			}
		}
	}
}

// ErrNotEtcd refuses a write that an ordinary cluster could not apply.
var ErrNotEtcd = errors.New("leases, range deletions, and conditions on create revisions and versions need a cluster " +
	"that was founded with `shardctl init --etcd`")

// NeedsEtcd reports whether a requested write uses anything that only an etcd cluster has.
func NeedsEtcd(write *api.Write) bool {
	t := write.Transaction
	return write.Lease != 0 || t != nil && (len(t.RangeDeletions) > 0 || slices.ContainsFunc(t.Conditions, testsEtcdField) ||
		slices.ContainsFunc(t.Then, NeedsEtcd) || slices.ContainsFunc(t.Otherwise, NeedsEtcd))
}
