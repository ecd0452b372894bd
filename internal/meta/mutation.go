package meta

import (
	"bytes"
	"cmp"
	"strconv"
	"time"

	"github.com/shardd/shardd/api"
)

// KeyVersion is a key as one write left it: one MVCC version.
type KeyVersion struct {
	Key, Value []byte
	Revision   Revision
	// Expires is 0 for a version that does not expire. TTL is the time to live that a renewal gives it.
	Expires Time
	TTL     time.Duration
	// Extra is how much more than TTL the version had left when it was written or last renewed. That is 0 for most.
	Extra time.Duration
	// Deleted marks a deletion. It also stands for a key that was never written, whose Revision is 0.
	Deleted bool
	// Link is empty unless a transaction wrote other keys too.
	Link Link
	// Place is 0 unless the version is from a transaction in an etcd cluster. A deletion has one too.
	Place Place
	EtcdFields
}

// EtcdFields is what an etcd cluster keeps of a key beyond what every cluster does. It is zero in an ordinary cluster, and
// for a deletion.
type EtcdFields struct {
	// Created is the revision of the put that made the key, and Puts counts that put and all since. etcd calls them create
	// revision and version.
	Created Revision
	Puts    int64
	Lease   LeaseID
}

// After gives the fields of a version that is put over one with these fields, which are zero if the key was absent.
func (f EtcdFields) After(revision Revision, lease LeaseID) EtcdFields {
	return EtcdFields{Created: cmp.Or(f.Created, revision), Puts: f.Puts + 1, Lease: lease}
}

// RevisionBefore is the revision at which to read the keys as a write found them.
func RevisionBefore(written *api.Result) Revision {
	if written.Unnumbered {
		return Revision(written.Revision)
	}
	return Revision(written.Revision) - 1
}

// Mutation is a put, a delete or an add. Shards apply mutations, and clients repeat them to work out what a transaction sees.
type Mutation struct {
	Kind       api.Write_Kind
	Key, Value []byte
	Delta      int64
	TTL        time.Duration
}

// Apply gives the version that the mutation leaves at a revision and a time of day. Only an add looks at the version
// before, has a sum, and can fail. A mutation of any other kind, such as a transaction's hold, changes nothing.
func (m Mutation) Apply(before KeyVersion, revision Revision, now Time) (after KeyVersion, sum int64, outcome api.Outcome) {
	after = KeyVersion{Key: m.Key, Revision: revision}
	switch m.Kind {
	case api.Write_PUT:
		after.Value = m.Value
		if m.TTL != 0 {
			after.TTL, after.Expires = m.TTL, now.Add(m.TTL)
		}
	case api.Write_DELETE:
		after.Deleted = true
	case api.Write_ADD:
		sum = m.Delta
		if !before.Deleted {
			sum, outcome = Add(before.Value, m.Delta)
		}
		after.Value = strconv.AppendInt(nil, sum, 10)
		after.Expires, after.TTL, after.Extra = before.Expires, before.TTL, before.Extra // A counter keeps its expiry.
	default:
		after = before
	}
	return after, sum, outcome
}

// Add gives the sum of a stored counter and a delta. It allows space around the number, since a value piped in from a
// shell ends with a newline.
func Add(counter []byte, delta int64) (int64, api.Outcome) {
	count, err := strconv.ParseInt(string(bytes.Trim(counter, " \t\r\n")), 10, 64)
	if err != nil {
		return 0, api.Outcome_NOT_A_NUMBER
	}
	sum := count + delta
	if (sum < count) != (delta < 0) {
		return 0, api.Outcome_OVERFLOW
	}
	return sum, api.Outcome_OK
}
