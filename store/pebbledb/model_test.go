package pebbledb

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"pgregory.net/rapid"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

// Keys in the store's layout, chosen to look like each other's prefixes and terminators.
var (
	recordKeys = rapid.Custom(func(t *rapid.T) []byte {
		return append([]byte{'m'}, rapid.SliceOfN(awkwardBytes, 0, 12).Draw(t, "record")...)
	})
	prefixes = rapid.Custom(func(t *rapid.T) []byte {
		key := bytes.ReplaceAll(rapid.SliceOfN(awkwardBytes, 0, 2).Draw(t, "key"), []byte{0}, []byte{0, 0xff})
		return slices.Concat([]byte{rapid.SampledFrom([]byte("su")).Draw(t, "space")}, key, []byte{0, 1})
	})
	versionKeys = rapid.Custom(func(t *rapid.T) []byte {
		return binary.BigEndian.AppendUint64(prefixes.Draw(t, "prefix"), ^revisions.Draw(t, "revision"))
	})
	revisions    = rapid.SampledFrom([]uint64{0, 1, 2, 0xfffe, 0xfffe << 40, 1<<63 - 1})
	awkwardBytes = rapid.SampledFrom([]byte{0, 1, 2, 'a', 0xff})
	storedKeys   = rapid.OneOf(versionKeys, versionKeys, recordKeys)
	spanBounds   = rapid.OneOf(prefixes, recordKeys, rapid.Just([]byte("v")))
	seekKeys     = rapid.OneOf(storedKeys, spanBounds)
	// Sizes on both sides of value separation, of a block, and of what a loader holds in memory.
	values = rapid.Custom(func(t *rapid.T) []byte {
		size := rapid.SampledFrom([]int{0, 1, 9, 1500, 5000, 40_000}).Draw(t, "size")
		return bytes.Repeat([]byte{rapid.Byte().Draw(t, "fill")}, size)
	})
	everything = store.Span{Start: []byte{0}, End: []byte{0xff}}
)

func drawSpan(t *rapid.T, bounds *rapid.Generator[[]byte]) store.Span {
	ends := rapid.SliceOfNDistinct(bounds, 2, 2, func(key []byte) string { return string(key) }).Draw(t, "span")
	slices.SortFunc(ends, bytes.Compare)
	return store.Span{Start: ends[0], End: ends[1]}
}

func contains(span store.Span, key []byte) bool {
	return bytes.Compare(span.Start, key) <= 0 && bytes.Compare(key, span.End) < 0
}

// TestPebbleAgreesWithModel takes a seed with -rapid.seed.
func TestPebbleAgreesWithModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := &pair{disk: vfs.NewCrashableMem(), model: memdb.New()}
		p.open(t)
		defer p.close(t)
		t.Repeat(rapid.StateMachineActions(p))
	})
}

// pair does each step to both engines.
type pair struct {
	disk        *vfs.MemFS
	real, model store.Engine
	walks       []walk
	unsynced    bool
}

type walk struct {
	span        store.Span
	real, model store.Iterator
}

func (p *pair) both() []store.Engine { return []store.Engine{p.real, p.model} }

func (p *pair) open(t *rapid.T) {
	var err error
	if p.real, err = Open("data", Options{Memory: 1, FS: p.disk}); err != nil {
		t.Fatal(err)
	}
}

func (p *pair) close(t *rapid.T) {
	for _, w := range p.walks {
		w.real.Close()
		w.model.Close()
	}
	p.walks = nil
	for _, e := range p.both() {
		if err := e.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

func (p *pair) Check(t *rapid.T) {
	if got, want := dump(p.real), dump(p.model); got != want {
		t.Fatalf("Pebble holds\n%s\nand the model\n%s", got, want)
	}
	for _, after := range []meta.Revision{1, 0xfffe} {
		p.checkRecent(t, everything, after)
	}
}

func (p *pair) Commit(t *rapid.T) {
	a, b := p.real.NewBatch(0), p.model.NewBatch(0)
	for range rapid.IntRange(0, 30).Draw(t, "changes") {
		switch kind, key := rapid.IntRange(0, 19).Draw(t, "kind"), storedKeys.Draw(t, "key"); {
		case kind == 19:
			span := drawSpan(t, spanBounds)
			a.DeleteSpan(span)
			b.DeleteSpan(span)
		case kind > 14:
			a.Delete(key)
			b.Delete(key)
		default:
			value := values.Draw(t, "value")
			a.Set(key, value)
			b.Set(key, value)
		}
	}
	sync := rapid.Bool().Draw(t, "sync")
	a.Commit(sync)
	b.Commit(sync)
	p.unsynced = !sync
}

func (p *pair) Get(t *rapid.T) {
	key := storedKeys.Draw(t, "key")
	got, found := p.real.Get(key)
	if want, exists := p.model.Get(key); found != exists || !bytes.Equal(got, want) {
		t.Fatalf("Get(%q) gives %d bytes, %v; the model %d, %v", key, len(got), found, len(want), exists)
	}
}

func (p *pair) Load(t *rapid.T) {
	records, data := drawSpan(t, recordKeys), drawSpan(t, prefixes)
	keys := rapid.SliceOfN(storedKeys, 0, 80).Draw(t, "keys")
	slices.SortFunc(keys, bytes.Compare)
	a, b := p.real.NewLoader(records), p.model.NewLoader(records)
	for _, key := range slices.CompactFunc(keys, bytes.Equal) {
		if contains(records, key) || contains(data, key) {
			value := bytes.Repeat(values.Draw(t, "value"), 2)
			a.Set(key, value)
			b.Set(key, value)
		}
	}
	p.Check(t)
	if rapid.IntRange(0, 4).Draw(t, "abort") == 4 {
		a.Abort()
		b.Abort()
	} else {
		a.Commit(data)
		b.Commit(data)
		p.unsynced = false
	}
	if left, err := p.disk.List("data/" + scratchFolder); err != nil || len(left) > 0 {
		t.Fatalf("a loader left %v, %v", left, err)
	}
}

func (p *pair) Flush(t *rapid.T) {
	if err := p.real.(*Engine).db.Flush(); err != nil {
		t.Fatal(err)
	}
}

func (p *pair) Compact(t *rapid.T) {
	span := drawSpan(t, spanBounds)
	if err := p.real.(*Engine).db.Compact(context.Background(), span.Start, span.End, false); err != nil {
		t.Fatal(err)
	}
}

// checkRecent walks as a watch does, leaping over a key's older versions. What it sees of those means nothing.
func (p *pair) checkRecent(t *rapid.T, span store.Span, after meta.Revision) {
	var seen []string
	for _, e := range p.both() {
		var rows []string
		it := e.NewRecentIterator(span, after)
		for found := it.SeekGE(span.Start); found; {
			if revision, versioned := store.RevisionOf(it.Key()); versioned && revision > after {
				rows, found = append(rows, describe(it)), it.Next()
			} else {
				found = it.NextKey()
			}
		}
		it.Close()
		seen = append(seen, strings.Join(rows, "\n"))
	}
	if seen[0] != seen[1] {
		t.Fatalf("after %d in %q Pebble shows\n%s\nand the model\n%s", after, span, seen[0], seen[1])
	}
}

func (p *pair) WalkRecent(t *rapid.T) {
	p.checkRecent(t, drawSpan(t, prefixes), meta.Revision(revisions.Draw(t, "after")))
}

// Rewrite sets or deletes what is there, in a table of its own. Its few revisions let a filter skip that table, or those under it.
func (p *pair) Rewrite(t *rapid.T) {
	revision, deleting := meta.Revision(revisions.Draw(t, "revision")), rapid.Bool().Draw(t, "deleting")
	for _, e := range p.both() {
		b, it := e.NewBatch(0), p.model.NewIterator(everything)
		for found := it.SeekGE(everything.Start); found; found = it.Next() {
			if own, versioned := store.RevisionOf(it.Key()); versioned && own == revision && deleting {
				b.Delete(it.Key())
			} else if versioned && own == revision {
				b.Set(it.Key(), []byte("again"))
			}
		}
		it.Close()
		b.Commit(true)
	}
	p.Flush(t)
}

func (p *pair) Reopen(t *rapid.T) {
	p.close(t)
	p.open(t)
}

func (p *pair) CutPower(t *rapid.T) {
	if p.unsynced {
		p.real.Sync()
	}
	survivor := p.disk.CrashClone(vfs.CrashCloneCfg{})
	p.close(t)
	p.disk = survivor
	p.open(t)
}

// Walk leaves its iterators open for later walks, which must see none of the changes in between.
func (p *pair) Walk(t *rapid.T) {
	if len(p.walks) == 0 || rapid.Bool().Draw(t, "fresh") {
		span := drawSpan(t, spanBounds)
		p.walks = append(p.walks, walk{span, p.real.NewIterator(span), p.model.NewIterator(span)})
	}
	w := rapid.SampledFrom(p.walks).Draw(t, "walk")
	seeks := []string{"SeekGE", "SeekLT", "SeekVersion"}
	allowed := seeks
	for range rapid.IntRange(1, 30).Draw(t, "moves") {
		move, key := rapid.SampledFrom(allowed).Draw(t, "move"), seekKeys.Draw(t, "key")
		if move == "SeekVersion" && !contains(w.span, key) {
			continue
		}
		got, want := step(w.real, move, key), step(w.model, move, key)
		if got != want {
			t.Fatalf("%s(%q) in %q finds %s; the model %s", move, key, w.span, got, want)
		}
		switch {
		case move == "SeekVersion":
			allowed = seeks
		case got == nothing:
			allowed = append([]string{"Next", "Prev"}, seeks...)
		default:
			allowed = append([]string{"NextKey", "Next", "Prev", "NextKey"}, seeks...)
		}
	}
}

const nothing = "nothing"

func step(it store.Iterator, move string, key []byte) string {
	seeks := map[string]func([]byte) bool{"SeekGE": it.SeekGE, "SeekLT": it.SeekLT, "SeekVersion": it.SeekVersion}
	steps := map[string]func() bool{"Next": it.Next, "NextKey": it.NextKey, "Prev": it.Prev}
	if seek, ok := seeks[move]; ok && !seek(key) || !ok && !steps[move]() {
		return nothing
	}
	return describe(it)
}

func describe(it store.Iterator) string {
	return fmt.Sprintf("%q=%d bytes, crc %x", it.Key(), len(it.Value()), crc32.ChecksumIEEE(it.Value()))
}

func dump(e store.Engine) string {
	it := e.NewIterator(everything)
	defer it.Close()
	var rows []string
	for found := it.SeekGE(everything.Start); found; found = it.Next() {
		rows = append(rows, describe(it))
	}
	return strings.Join(rows, "\n")
}
