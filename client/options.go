package client

import (
	"cmp"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/conn"
)

// ReadOption changes what a read returns.
type ReadOption struct {
	limit    int64
	reverse  bool
	keysOnly bool
}

// Limit ends a scan after n rows. 0 means no limit.
func Limit(n int) ReadOption { return ReadOption{limit: int64(n)} }

// Reverse makes a scan go from the last key of its range to the first.
func Reverse() ReadOption { return ReadOption{reverse: true} }

// KeysOnly makes a scan leave out the values.
func KeysOnly() ReadOption { return ReadOption{keysOnly: true} }

func (o ReadOption) apply(query *conn.Query) {
	query.Limit = cmp.Or(o.limit, query.Limit)
	query.Reverse = query.Reverse || o.reverse
	query.KeysOnly = query.KeysOnly || o.keysOnly
}

// WriteOption puts a condition on a write, which is checked atomically with it. A write takes at most one condition,
// and fails with [ErrConditionFailed] if that does not hold.
type WriteOption struct {
	ifRevision *int64
	ifAbsent   bool
}

// IfAbsent lets a Put only create its key.
func IfAbsent() WriteOption { return WriteOption{ifRevision: new(int64), ifAbsent: true} }

// IfRevision lets a write happen only if the key has this revision, that is, has not changed since it was read.
// 0 means that the key is absent.
func IfRevision(revision int64) WriteOption { return WriteOption{ifRevision: &revision} }

func (o WriteOption) apply(change *conn.Change) error {
	switch {
	case o.ifRevision == nil:
	case o.ifAbsent && change.Kind == api.Write_DELETE:
		return fmt.Errorf("%w: IfAbsent does not apply to Delete; use IfRevision", ErrInvalid)
	case change.IfRevision != nil:
		return fmt.Errorf("%w: a write takes one condition, either IfAbsent or IfRevision", ErrInvalid)
	default:
		change.IfRevision = o.ifRevision
	}
	return nil
}
