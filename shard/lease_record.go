package shard

import (
	"errors"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// The system shard of an etcd cluster holds a record for each lease. Package router describes the protocol, in lease.go.
//
//	         grant            close, expire            delete
//	absent ─────────► open ─────────────────► closed ─────────► absent
//	             enrol, renew             expire, close again
//
// An open record is a key with a time to live, so it gets the graces and the corrections for wrong clocks that keys get. A
// closed record expires too, again and again, and each time the leader tries to finish the revocation.

// revocationRetry is how long a closed record lives until it next expires.
const revocationRetry = 2 * time.Second

// leaseRecords applies the writes to the records of leases.
type leaseRecords struct{ *Machine }

// holdsLeaseAt reports whether a key of this shard is that of a lease's record.
func (s *State) holdsLeaseAt(key []byte) bool {
	return s.Descriptor.ID == meta.SystemShard && meta.LeaseAt(key) != 0
}

// apply applies a write whose key is that of a record.
func (l leaseRecords) apply(write *wire.Write) result {
	v, _ := l.data.Newest(write.Key, nil)
	// Only nodes write here. Should one store something that is no record, it counts as a lease without keys.
	lease, _ := meta.ParseLease(meta.LeaseAt(write.Key), v.Value, v.Revision, v.Expires)
	switch kind := write.Kind; {
	case kind == wire.Write_DELETE, kind == wire.Write_PUT, kind == wire.Write_ADD:
		return l.writeKey(write)
	case kind == wire.Write_EXPIRE:
		return l.expireLease(v, lease, meta.Time(write.Operand))
	case v.Deleted && kind == wire.Write_LEASE_GRANT:
		return l.grant(write)
	case v.Deleted:
		return result{outcome: api.Outcome_NOT_FOUND}
	case write.IfRevision != nil && meta.Revision(*write.IfRevision) != v.Revision:
		return result{outcome: api.Outcome_CONDITION_FAILED, revision: v.Revision}
	case kind == wire.Write_LEASE_CLOSE && (lease.Closed == 0 || write.IfRevision != nil):
		l.closeLease(v, lease)
		return result{revision: l.state.Revision}
	case lease.Closed != 0:
		return result{outcome: api.Outcome_LEASE_CLOSED, revision: v.Revision}
	case kind == wire.Write_LEASE_ENROL:
		return l.enrol(v, lease, requestedLease(write).Ranges)
	case kind == wire.Write_RENEW:
		renewed := l.renew(write)
		renewed.count = lease.TTL.Microseconds()
		return renewed
	default: // A grant of a lease that is open.
		return result{outcome: api.Outcome_CONDITION_FAILED, revision: v.Revision}
	}
}

// requestedLease is the record in the value of a grant or an enrolment, which validateLeaseWrites has passed.
func requestedLease(write *wire.Write) meta.Lease {
	lease, _ := meta.ParseLease(meta.LeaseAt(write.Key), write.Value, 0, 0)
	return lease
}

func (l leaseRecords) grant(write *wire.Write) result {
	lease := requestedLease(write)
	lease.Ranges = meta.LeaseRanges(lease.Ranges)
	l.put(l.living(write.Key, lease, min(lease.TTL, meta.MaxTTL)))
	return result{revision: l.state.Revision}
}

// living is a new version of a record, which expires after some time from now.
func (l leaseRecords) living(key []byte, lease meta.Lease, ttl time.Duration) store.Version {
	now := l.now()
	return store.Version{Key: key, Value: lease.Value(), Revision: now.revision, TTL: ttl, Expires: now.time.Add(ttl)}
}

// enrol adds ranges to an open record, and leaves its expiry as it is. The result's revision is below that of any closing.
func (l leaseRecords) enrol(v store.Version, lease meta.Lease, added []meta.Range) result {
	if ranges := meta.LeaseRanges(slices.Concat(lease.Ranges, added)); !slices.Equal(ranges, lease.Ranges) {
		l.unindexReplaced(v)
		lease.Ranges = ranges
		v.Value, v.Revision = lease.Value(), l.state.Revision
		l.put(v)
	}
	return result{revision: l.state.Revision}
}

// closeLease begins a revocation at this write's revision, and returns the closed record. A lease that was never enrolled
// has no keys, so its record goes at once, and the result is zero.
func (l leaseRecords) closeLease(v store.Version, lease meta.Lease) meta.Lease {
	l.unindexReplaced(v)
	if len(lease.Ranges) == 0 {
		l.delete(v.Key)
		return meta.Lease{}
	}
	lease.Closed, lease.Revision = max(l.state.uptime(), 1), l.state.Revision
	l.put(l.living(v.Key, lease, revocationRetry))
	return lease
}

// expireLease closes a record whose time is up, unless it has been renewed since that was proposed. A record that is closed
// already keeps its revision, which names the revocation, and goes to the back of the index so that it holds up no others.
func (l leaseRecords) expireLease(v store.Version, lease meta.Lease, due meta.Time) result {
	if v.Deleted || v.Expires != due {
		return result{revision: l.state.Revision}
	}
	if lease.Closed == 0 {
		lease = l.closeLease(v, lease)
	} else {
		l.rewrite(l.withExpiry(v, l.now().time.Add(revocationRetry)))
	}
	if lease.Closed != 0 {
		l.expiredLeases = append(l.expiredLeases, lease)
	}
	return result{revision: l.state.Revision}
}

// validateLeaseWrites refuses a write that is only for the record of a lease, unless it goes to one and has what it needs.
func validateLeaseWrites(shard meta.ShardID, writes []*api.Write) error {
	for _, write := range writes {
		if !KindOf(write.Kind).onLeaseRecord {
			continue
		}
		id := meta.LeaseAt(write.Key)
		if shard != meta.SystemShard || id == 0 {
			return errors.New("the write is only for the record of a lease")
		}
		lease, err := meta.ParseLease(id, write.Value, 0, 0)
		if err != nil {
			return err
		}
		if write.Kind == api.Write_LEASE_GRANT && (lease.TTL == 0 || lease.Closed != 0) {
			return errors.New("a lease is granted open, and with a time to live")
		}
	}
	return nil
}
