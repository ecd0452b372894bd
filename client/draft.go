package client

import (
	"bytes"
	"slices"
	"sort"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// draft is what a transaction has written so far.
type draft struct {
	// writes has each key's operations: a put or a delete or neither, and then adds.
	writes btree.Map[string, []*api.Write]
	// cleared is the deleted ranges, in order. Any writes in them came later.
	cleared    []meta.Range
	ops, bytes int
}

// copy does not change when the draft does.
func (d *draft) copy() *draft {
	return &draft{writes: *d.writes.Copy(), cleared: slices.Clone(d.cleared), ops: d.ops, bytes: d.bytes}
}

// of gives all that is done to a key, by name or with a range.
func (d *draft) of(key string) []*api.Write {
	own, written := d.writes.Get(key)
	if !written && meta.AnyContains(d.cleared, key) {
		return []*api.Write{{Kind: api.Write_DELETE, Key: []byte(key)}}
	}
	return own
}

// replaces reports whether a key's stored value no longer matters.
func (d *draft) replaces(key string) bool {
	own := d.of(key)
	return len(own) > 0 && own[0].Kind != api.Write_ADD
}

// overlay turns a stored row into what the transaction sees.
func (d *draft) overlay(row *api.KeyValue) error {
	own := d.of(string(row.Key))
	for _, op := range own {
		if err := kv.Apply(row, op, meta.Revision(Uncommitted), 0); err != nil {
			return err
		}
	}
	if len(own) > 0 {
		row.Value = bytes.Clone(row.Value)
	}
	return nil
}

// keysIn lists the keys of a range that are written by name, in order.
func (d *draft) keysIn(keys meta.Range) (written []string) {
	d.writes.Ascend(keys.Start, func(key string, _ []*api.Write) bool {
		inside := keys.Contains(key)
		if inside {
			written = append(written, key)
		}
		return inside
	})
	return written
}

// clears reports whether a deleted range overlaps this one.
func (d *draft) clears(keys meta.Range) bool { return slices.ContainsFunc(d.cleared, keys.Overlaps) }

func (d *draft) write(op *api.Write) {
	key, own := string(op.Key), []*api.Write{op}
	if op.Kind == api.Write_ADD {
		own = append(d.of(key), op)
	}
	earlier, _ := d.writes.Set(key, own)
	d.count(earlier, -1)
	d.count(own, +1)
}

func (d *draft) clear(keys meta.Range) {
	for _, key := range d.keysIn(keys) {
		earlier, _ := d.writes.Delete(key)
		d.count(earlier, -1)
	}
	from := sort.Search(len(d.cleared), func(i int) bool { return d.cleared[i].End == "" || d.cleared[i].End >= keys.Start })
	to := from
	for ; to < len(d.cleared) && (keys.End == "" || d.cleared[to].Start <= keys.End); to++ {
		keys = keys.Hull(d.cleared[to])
	}
	d.cleared = slices.Replace(d.cleared, from, to, keys)
}

// count takes one key's operations, of which only the first can have a value.
func (d *draft) count(own []*api.Write, sign int) {
	if len(own) > 0 {
		d.ops += sign * len(own)
		d.bytes += sign * (len(own)*len(own[0].Key) + len(own[0].Value))
	}
}

func (d *draft) checkSize() error { return meta.CheckTransactionSize(d.ops+len(d.cleared), d.bytes) }
