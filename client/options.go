package client

import (
	"cmp"
	"fmt"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// ReadOption changes what a read returns. All but [At] are for scans alone.
type ReadOption struct {
	at               meta.Revision
	limit            int64
	reverse          bool
	keysOnly         bool
	delimiter, after string
}

// At reads the keys as they were at a revision; 0 is the present. One that is older than the cluster's history is
// [ErrCompacted], and one far in the future [ErrInvalid].
func At(revision int64) ReadOption { return ReadOption{at: meta.Revision(revision)} }

// Limit ends a scan after n rows. 0 means no limit.
func Limit(n int) ReadOption { return ReadOption{limit: int64(n)} }

// Reverse makes a scan go from the last key of its range to the first.
func Reverse() ReadOption { return ReadOption{reverse: true} }

// KeysOnly makes a scan leave out the values.
func KeysOnly() ReadOption { return ReadOption{keysOnly: true} }

// Delimiter makes a scan of a [Prefix] list it like a directory. The keys that have the delimiter after the prefix come
// as one row for each group, with IsPrefix set and a Key that ends with the delimiter. A group costs what a key does.
func Delimiter(delimiter string) ReadOption { return ReadOption{delimiter: delimiter} }

// After makes a scan resume past a row that an earlier one gave: past that key, or past that whole group.
func After(key string) ReadOption { return ReadOption{after: key} }

// mergeOptions combines options into one. Of two that set the same field, the later wins.
func mergeOptions(opts []ReadOption) (all ReadOption) {
	for _, o := range opts {
		all = ReadOption{
			at: cmp.Or(o.at, all.at), limit: cmp.Or(o.limit, all.limit),
			reverse: o.reverse || all.reverse, keysOnly: o.keysOnly || all.keysOnly,
			delimiter: cmp.Or(o.delimiter, all.delimiter), after: cmp.Or(o.after, all.after),
		}
	}
	return all
}

// revisionIn returns the revision that At gives, for a read that takes no other option.
func revisionIn(opts []ReadOption) (meta.Revision, error) {
	o := mergeOptions(opts)
	if o != (ReadOption{at: o.at}) {
		return 0, fmt.Errorf("read: %w: Limit, Reverse, KeysOnly, Delimiter and After apply only to Scan", ErrInvalid)
	}
	return o.at, nil
}

func queryOf(r Range, opts []ReadOption) (kv.Query, error) {
	o := mergeOptions(opts)
	query := kv.Query{Range: meta.Range(r), Revision: o.at, Limit: o.limit, Reverse: o.reverse, KeysOnly: o.keysOnly}
	return kv.Listing(query, o.delimiter, o.after)
}

// WriteOption gives a write a condition or a time to live. A write takes at most one condition, which is checked
// atomically with it, and fails with [ErrConditionFailed] if that does not hold.
type WriteOption struct {
	ifRevision *int64
	ifAbsent   bool
	ttl        *time.Duration
	value      *string
}

// IfAbsent lets a Put only create its key, and makes [Client.Lock] fail rather than wait.
func IfAbsent() WriteOption { return WriteOption{ifRevision: new(int64), ifAbsent: true} }

// IfRevision lets a write happen only if the key has this revision, that is, has not changed since it was read.
// 0 means that the key is absent.
func IfRevision(revision int64) WriteOption { return WriteOption{ifRevision: &revision} }

// TTL makes a key expire after a time, which must be above zero, unless it is renewed or written again.
func TTL(d time.Duration) WriteOption { return WriteOption{ttl: &d} }

// Value is what [Client.Lock] stores under its key, such as the holder's address.
func Value(value []byte) WriteOption { return WriteOption{value: new(string(value))} }

func applyAll(opts []WriteOption, change *kv.Change) error {
	for _, o := range opts {
		if err := o.apply(change); err != nil {
			return err
		}
	}
	return nil
}

// apply puts an option into a write, unless it does not apply to that kind of write or clashes with an earlier option.
func (o WriteOption) apply(change *kv.Change) error {
	switch {
	case o.value != nil:
		return fmt.Errorf("%w: Value applies only to Lock", ErrInvalid)
	case o.ttl != nil && change.Kind == api.Write_DELETE:
		return fmt.Errorf("%w: TTL does not apply to Delete", ErrInvalid)
	case o.ttl != nil:
		change.TTL = *o.ttl
		return kv.CheckTTL(change.TTL)
	case o.ifRevision == nil:
	case o.ifAbsent && change.Kind != api.Write_PUT:
		return fmt.Errorf("%w: IfAbsent does not apply to Delete or Renew; use IfRevision", ErrInvalid)
	case change.IfRevision != nil:
		return fmt.Errorf("%w: a write takes one condition, either IfAbsent or IfRevision", ErrInvalid)
	default:
		change.IfRevision = o.ifRevision
	}
	return nil
}
