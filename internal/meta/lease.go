package meta

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardd/shardd/api"
)

// MaxLeaseTTL is etcd's longest time to live. It is above MaxTTL, which is all that a lease's record is given to live.
const MaxLeaseTTL = 9_000_000_000 * time.Second

// leasePrefix and eight bytes of id make the system shard's key for a lease's record.
const leasePrefix = "lease/"

// LeaseKeys is the keys of the system shard that hold the records of leases.
func LeaseKeys() Range { return Prefix(leasePrefix) }

// Key is where the system shard holds the lease's record.
func (id LeaseID) Key() string {
	return string(binary.BigEndian.AppendUint64([]byte(leasePrefix), uint64(id)))
}

// LeaseAt is the reverse of LeaseID.Key. It gives 0 for any other key.
func LeaseAt(key []byte) LeaseID {
	id, found := strings.CutPrefix(string(key), leasePrefix)
	if !found || len(id) != 8 {
		return 0
	}
	return LeaseID(binary.BigEndian.Uint64([]byte(id)))
}

// Lease is the record of a lease. Package router describes the protocol, in lease.go.
type Lease struct {
	ID LeaseID
	// TTL is what the lease was granted, and what each renewal gives it.
	TTL time.Duration
	// Ranges hold every key of the lease. They ascend and do not overlap.
	Ranges []Range
	// Closed, unless 0, is the system shard's uptime when the lease's revocation began.
	Closed Uptime

	// Revision and Expires are those of the record's version, and no part of its value. The revision is the system shard's.
	Revision Revision
	Expires  Time
}

// Value is the record as the system shard stores it.
func (l Lease) Value() []byte {
	value, err := (&api.LeaseRecord{Ttl: l.TTL.Microseconds(), Spans: Spans(l.Ranges), Closed: int64(l.Closed)}).MarshalVT()
	if err != nil {
		panic(fmt.Sprintf("meta: encoding lease %x: %v", l.ID, err))
	}
	return value
}

// ParseLease is the reverse of Lease.Value. It refuses a record by which a lease could not be revoked.
func ParseLease(id LeaseID, value []byte, revision Revision, expires Time) (Lease, error) {
	var record api.LeaseRecord
	if err := record.UnmarshalVTUnsafe(value); err != nil {
		return Lease{}, fmt.Errorf("the record of lease %x is malformed: %w", id, err)
	}
	lease, err := LeaseFrom(id, &record)
	if err == nil {
		lease.Revision, lease.Expires = revision, expires
	}
	return lease, err
}

// LeaseFrom is ParseLease for a record that is decoded, and not stored.
func LeaseFrom(id LeaseID, record *api.LeaseRecord) (Lease, error) {
	if record.Ttl < 0 || record.Ttl > MaxLeaseTTL.Microseconds() {
		return Lease{}, errors.New("a lease's time to live is above zero, and at most 9,000,000,000 seconds")
	}
	if err := CheckSpans(record.Spans); err != nil {
		return Lease{}, err
	}
	if slices.ContainsFunc(record.Spans, func(span *api.Span) bool { return CheckKey(len(span.Start)) != nil }) {
		return Lease{}, errors.New("the ranges of a lease must start at a key")
	}
	if record.Closed != 0 && len(record.Spans) == 0 {
		return Lease{}, errors.New("a lease without ranges has no closed record")
	}
	return Lease{ID: id, TTL: time.Duration(record.Ttl) * time.Microsecond, Ranges: Ranges(record.Spans), Closed: Uptime(record.Closed)}, nil
}

// End is when an open lease's time is up, going by its own time to live, which may be longer than its record's.
func (l Lease) End() Time { return l.Expires.Add(max(l.TTL-MaxTTL, 0)) }

// Remaining is how long an open lease has left at a time of day. A lease can outlast its time, and then has 0 left.
func (l Lease) Remaining(now Time) time.Duration {
	return time.Duration(min(max(int64(l.End()-now), 0), l.TTL.Microseconds())) * time.Microsecond
}

// A record has at most this many ranges, whose bounds have at most this many bytes. Each renewal writes it all again.
const (
	MaxLeaseRanges     = 32
	maxLeaseRangeBytes = 4 * MaxBoundBytes
)

// LeaseRanges sorts some ranges, and joins neighbours until they fit in a record. It first joins those whose gap has bounds with
// the longest common prefix, since such a gap is the least likely to hold other shards.
func LeaseRanges(ranges []Range) []Range {
	ranges = Union(ranges)
	for !FitInLease(ranges) {
		nearest, longest := 0, 0
		for i := range len(ranges) - 1 {
			if shared := len(Separator(ranges[i].End, ranges[i+1].Start)); shared > longest {
				nearest, longest = i, shared
			}
		}
		ranges = slices.Replace(ranges, nearest, nearest+2, ranges[nearest].Hull(ranges[nearest+1]))
	}
	return ranges
}

// FitInLease reports whether a record can hold some ranges as they are.
func FitInLease(ranges []Range) bool {
	bytes := 0
	for _, r := range ranges {
		bytes += len(r.Start) + len(r.End)
	}
	return len(ranges) <= MaxLeaseRanges && bytes <= maxLeaseRangeBytes
}
