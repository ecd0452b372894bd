package kv

import (
	"context"
	"iter"
	"slices"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Branch is the puts and deletions of one branch of a transaction in an etcd cluster, taken in their order. Unlike the buffer
// of a Txn it never lists the keys of a deleted range, and it keeps each change's place. The zero Branch changes nothing.
type Branch struct {
	// keys has what becomes of each key that is put, or deleted on its own.
	keys btree.Map[string, keyChange]
	// deleted is the union of the deleted ranges. pieces has the same keys, each with the place of its first deletion.
	deleted meta.RangeMap[meta.Range]
	pieces  []deletedPiece
	next    meta.Place
}

// keyChange is what a branch makes of a key in the end.
type keyChange struct {
	// deleted says that the stored version is deleted, and put that the key has the value and the lease afterwards.
	deleted, put bool
	value        []byte
	lease        meta.LeaseID
	place        meta.Place
}

type deletedPiece struct {
	keys  meta.Range
	place meta.Place
}

// OnlyKey returns the key of a range that is one storable key.
func OnlyKey(keys meta.Range) (key string, only bool) {
	key = keys.Start
	return key, len(keys.End) == len(key)+1 && keys.End[len(key)] == 0 && keys.End[:len(key)] == key && CheckKey(key) == nil
}

// Put adds the put of a key that the branch has not put before. It keeps the value.
func (b *Branch) Put(key string, value []byte, lease meta.LeaseID) {
	b.keys.Set(key, keyChange{deleted: b.Deletes(key), put: true, value: value, lease: lease, place: b.next})
	b.next++
}

// Delete adds the deletion of a range, which does not start at the empty key.
func (b *Branch) Delete(keys meta.Range) {
	keys = Clip(keys)
	deletion := keyChange{deleted: true, place: b.next}
	b.next++
	if key, only := OnlyKey(keys); only {
		if before := b.changeOf(key); before.put || !before.deleted {
			b.keys.Set(key, deletion)
		}
		return
	}
	if keys.Empty() {
		return
	}
	for _, key := range b.putsIn(keys) {
		b.keys.Set(key, deletion)
	}
	earlier, _ := b.deleted.Evict(keys, func(meta.Range) bool { return true })
	for _, gap := range meta.Gaps(earlier) {
		b.pieces = append(b.pieces, deletedPiece{gap.Intersect(keys), deletion.place})
	}
	for _, other := range earlier {
		keys = keys.Hull(other)
	}
	b.deleted.Set(keys)
}

// Deletes reports whether the branch deletes a key, whether or not it puts it afterwards.
func (b *Branch) Deletes(key string) bool { return b.changeOf(key).deleted }

// changeOf says what the branch has made of a key so far.
func (b *Branch) changeOf(key string) keyChange {
	if change, found := b.keys.Get(key); found {
		return change
	}
	return keyChange{deleted: b.deleted.Find(key).Start != ""}
}

// keysIn yields the keys of a range that are put, or deleted on their own.
func (b *Branch) keysIn(keys meta.Range) iter.Seq2[string, keyChange] {
	return func(yield func(string, keyChange) bool) {
		b.keys.Ascend(keys.Start, func(key string, change keyChange) bool { return keys.Contains(key) && yield(key, change) })
	}
}

func (b *Branch) putsIn(keys meta.Range) (put []string) {
	for key, change := range b.keysIn(keys) {
		if change.put {
			put = append(put, key)
		}
	}
	return put
}

// touches reports whether the branch may change a key of a range that is not empty.
func (b *Branch) touches(keys meta.Range) bool {
	for range b.keysIn(keys) {
		return true
	}
	for deleted := range b.deleted.From(keys.Start) {
		return deleted.Overlaps(keys)
	}
	return false
}

// writes gives the branch's operations on single keys, in key order. It enrols the leases of the puts.
func (b *Branch) writes(ctx context.Context, conn *Conn) (writes []*api.Write, err error) {
	for key, change := range b.keysIn(meta.Range{}) {
		if change.deleted {
			writes = append(writes, &api.Write{Kind: api.Write_DELETE, Key: []byte(key), Place: uint32(change.place)})
		}
		if !change.put {
			continue
		}
		var checked meta.Revision
		if change.lease != 0 {
			if checked, err = conn.EnrolLease(ctx, change.lease, key); err != nil {
				return nil, err
			}
		}
		writes = append(writes, &api.Write{
			Kind: api.Write_PUT, Key: []byte(key), Value: change.value, Place: uint32(change.place),
			Lease: int64(change.lease), LeaseChecked: int64(checked),
		})
	}
	return writes, nil
}

// forgetLeases has the next call of writes check each lease anew.
func (b *Branch) forgetLeases(conn *Conn) {
	for _, change := range b.keysIn(meta.Range{}) {
		if change.lease != 0 {
			conn.ForgetLease(change.lease)
		}
	}
}

// rangeDeletions gives the deleted ranges as a shard takes them: in order, and with the keys that are put cut out.
func (b *Branch) rangeDeletions() (deletions []*api.RangeDeletion) {
	add := func(keys meta.Range, place meta.Place) {
		// A range's start may become the transaction's primary key, so it must be short enough for a key.
		if len(keys.Start) > meta.MaxKeyBytes {
			keys.Start = meta.Prefix(keys.Start[:meta.MaxKeyBytes]).End
		}
		if keys.Start != "" && !keys.Empty() {
			deletions = append(deletions, &api.RangeDeletion{Span: keys.Proto(), Place: uint32(place)})
		}
	}
	for _, piece := range b.pieces {
		for _, key := range b.putsIn(piece.keys) {
			add(meta.Range{Start: piece.keys.Start, End: key}, piece.place)
			piece.keys.Start = meta.Only(key).End
		}
		add(piece.keys, piece.place)
	}
	slices.SortFunc(deletions, func(a, b *api.RangeDeletion) int { return slices.Compare(a.Span.Start, b.Span.Start) })
	return deletions
}
