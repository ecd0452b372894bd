package kv

import (
	"bytes"
	"slices"
	"sort"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// writeBuffer holds the writes of an interactive transaction until its commit, and lets the transaction read them back.
type writeBuffer struct {
	// writes has the operations on each key: at most one put or delete, and then any adds.
	writes btree.Map[string, []*api.Write]
	// deleted is the deleted ranges, in order and merged. Any entry of writes that lies in one came after the deletion.
	deleted []meta.Range
	// ops and bytes measure writes, for the limits on a transaction.
	ops, bytes int
}

// copy returns a buffer that later writes to b do not change.
func (b *writeBuffer) copy() *writeBuffer {
	return &writeBuffer{writes: *b.writes.Copy(), deleted: slices.Clone(b.deleted), ops: b.ops, bytes: b.bytes}
}

// opsOn returns the operations on a key. A key in a deleted range has a delete, unless it was written afterwards.
func (b *writeBuffer) opsOn(key string) []*api.Write {
	own, written := b.writes.Get(key)
	if !written && meta.AnyContains(b.deleted, key) {
		return []*api.Write{{Kind: api.Write_DELETE, Key: []byte(key)}}
	}
	return own
}

// replaces reports whether a key's stored value no longer matters.
func (b *writeBuffer) replaces(key string) bool {
	own := b.opsOn(key)
	return len(own) > 0 && own[0].Kind != api.Write_ADD
}

// overlay turns a stored row into what the transaction sees.
func (b *writeBuffer) overlay(row *api.KeyValue) error {
	own := b.opsOn(string(row.Key))
	for _, op := range own {
		if err := applyToRow(row, op, Uncommitted, 0); err != nil {
			return err
		}
	}
	if len(own) > 0 {
		row.Value = bytes.Clone(row.Value)
	}
	return nil
}

// keysIn lists the keys of a range that are written by name, in order.
func (b *writeBuffer) keysIn(keys meta.Range) (written []string) {
	b.writes.Ascend(keys.Start, func(key string, _ []*api.Write) bool {
		inside := keys.Contains(key)
		if inside {
			written = append(written, key)
		}
		return inside
	})
	return written
}

// deletesIn reports whether any deleted range overlaps keys.
func (b *writeBuffer) deletesIn(keys meta.Range) bool {
	return slices.ContainsFunc(b.deleted, keys.Overlaps)
}

// write buffers an operation. An add follows the earlier operations on its key, and a put or a delete replaces them.
func (b *writeBuffer) write(op *api.Write) {
	key, own := string(op.Key), []*api.Write{op}
	if op.Kind == api.Write_ADD {
		own = append(b.opsOn(key), op)
	}
	earlier, _ := b.writes.Set(key, own)
	b.count(earlier, -1)
	b.count(own, +1)
}

// deleteRange drops the buffered writes in a range, and merges the range with the deleted ranges that it touches.
func (b *writeBuffer) deleteRange(keys meta.Range) {
	for _, key := range b.keysIn(keys) {
		earlier, _ := b.writes.Delete(key)
		b.count(earlier, -1)
	}
	from := sort.Search(len(b.deleted), func(i int) bool { return b.deleted[i].End == "" || b.deleted[i].End >= keys.Start })
	to := from
	for ; to < len(b.deleted) && (keys.End == "" || b.deleted[to].Start <= keys.End); to++ {
		keys = keys.Hull(b.deleted[to])
	}
	b.deleted = slices.Replace(b.deleted, from, to, keys)
}

// loggedRanges lists the deleted ranges for the audit log.
func (b *writeBuffer) loggedRanges() []*api.Span {
	return meta.Spans(b.deleted[:min(len(b.deleted), meta.MaxLoggedRanges)])
}

// count adds the size of one key's operations to the totals, or with sign -1 subtracts it. Only the first operation can
// have a value.
func (b *writeBuffer) count(own []*api.Write, sign int) {
	if len(own) > 0 {
		b.ops += sign * len(own)
		b.bytes += sign * (len(own)*len(own[0].Key) + len(own[0].Value))
	}
}

func (b *writeBuffer) checkSize() error {
	return meta.CheckTransactionSize(b.ops+len(b.deleted), b.bytes)
}
