package kv

import (
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// FuzzBranch holds that a shard takes what a branch becomes, and that this does to each key what the operations would do one
// by one. Each two bytes are an operation: a put of a key, or the deletion of a key or of a range.
func FuzzBranch(f *testing.F) {
	long := strings.Repeat("b", meta.MaxKeyBytes)
	keys := []string{"a", "a\x00", "b", long, "c", "d"}
	bounds := append(slices.Clone(keys), long+"x", "")
	f.Add([]byte{0, 7, 2, 8, 1, 4})
	f.Add([]byte{2, 9, 1, 4, 0, 7, 3, 8, 2, 9})
	f.Add([]byte{4, 8, 6, 7, 3, 8, 0, 6})
	f.Fuzz(func(t *testing.T, script []byte) {
		var branch Branch
		want, everPut := map[string]keyChange{}, map[string]bool{}
		for op := range slices.Chunk(script[:len(script)&^1], 2) {
			first, kind, place := int(op[0]), int(op[1])%(len(bounds)+2), branch.next
			key := keys[first%len(keys)]
			deleted := meta.Only(key)
			switch {
			case kind < len(bounds):
				deleted = meta.Range{Start: bounds[first%(len(bounds)-1)], End: bounds[kind]}
			case kind == len(bounds) && !everPut[key]:
				branch.Put(key, nil, 0)
				want[key], everPut[key] = keyChange{deleted: want[key].deleted, put: true, place: place}, true
				continue
			}
			branch.Delete(deleted)
			for _, key := range keys {
				if deleted.Contains(key) && (want[key].put || !want[key].deleted) {
					want[key] = keyChange{deleted: true, place: place}
				}
			}
		}
		sent := &api.Transaction{RangeDeletions: branch.rangeDeletions()}
		sent.Then, _ = branch.writes(t.Context(), nil)
		if err := meta.CheckTransaction(sent); meta.Operations(sent) > 0 && (err != nil || meta.CheckKey(len(meta.PrimaryKey(sent))) != nil) {
			t.Fatalf("no shard takes %v: %v", sent, err)
		}
		for _, key := range keys {
			var got keyChange
			for _, op := range meta.Within(sent.Then, meta.Only(key)) {
				got = keyChange{deleted: got.deleted || op.Kind == api.Write_DELETE, put: op.Kind == api.Write_PUT, place: meta.Place(op.Place)}
			}
			if ranges := meta.RangeDeletionsWithin(sent.RangeDeletions, meta.Only(key)); len(ranges) > 0 && !got.deleted {
				got = keyChange{deleted: true, place: meta.Place(ranges[0].Place)}
			}
			if w := want[key]; got.deleted != w.deleted || got.put != w.put || got.place != w.place {
				t.Errorf("%.5q becomes %+v, want %+v", key, got, w)
			}
		}
	})
}
