package store

import (
	"bytes"

	"github.com/shardd/shardd/internal/meta"
)

// Engine is an ordered key-value store on a disk: Pebble in a server, a model in the simulator.
//
// Commits are atomic and visible at once, and a crash keeps a prefix of them that reaches at least to the last sync.
// No method returns an error: after a failed write or a bad checksum nothing on the disk can be trusted, so the engine
// stops the node. Any number of goroutines may use an engine; what it hands out is for one at a time.
type Engine interface {
	// NewBatch starts a batch of about this many bytes.
	NewBatch(size int) Batch
	// Sync makes every earlier commit durable.
	Sync()
	// Get returns a copy of the value under a key.
	Get(key []byte) (value []byte, found bool)
	// NewIterator sees the engine as it is now, whatever happens to it later. The span's bytes must not change while it is open.
	NewIterator(span Span) Iterator
	// NewRecentIterator may leave out any slots at or below a revision, so that its cost follows the newer ones.
	NewRecentIterator(span Span, after meta.Revision) Iterator
	// NewLoader starts to replace two spans: records, given here, and the data above it, given at the commit.
	NewLoader(records Span) Loader
	// Freed says that about this many bytes are being deleted from a span, so that the engine can give their space back.
	Freed(span Span, bytes int64)
	// MayHaveLostWrites reports whether the engine, as it opened, could not prove that it holds every write that was
	// ever synced. It then holds a prefix of the commits. The answer outlasts stops and crashes, until LossRecorded.
	MayHaveLostWrites() bool
	// LossRecorded says that the node has durably noted the possible loss in its own records, so the engine may forget it.
	LossRecorded()
	Close() error
}

// Span is the stored keys from Start up to, but without, End. Neither is a version's key.
type Span struct{ Start, End []byte }

func (s Span) empty() bool { return bytes.Compare(s.Start, s.End) >= 0 }

func (s Span) contains(key []byte) bool {
	return bytes.Compare(s.Start, key) <= 0 && bytes.Compare(key, s.End) < 0
}

func (s Span) overlaps(other Span) bool {
	return bytes.Compare(s.Start, other.End) < 0 && bytes.Compare(other.Start, s.End) < 0
}

func (s Span) intersect(other Span) Span {
	return Span{Start: later(s.Start, other.Start), End: earlier(s.End, other.End)}
}

func earlier(a, b []byte) []byte {
	if bytes.Compare(a, b) <= 0 {
		return a
	}
	return b
}

func later(a, b []byte) []byte {
	if bytes.Compare(a, b) >= 0 {
		return a
	}
	return b
}

// Batch is a group of changes that take effect together, in order. It copies what it is given.
type Batch interface {
	Set(key, value []byte)
	Delete(key []byte)
	// DeleteSpan slows every read for a while, so it is for rare, large spans.
	DeleteSpan(span Span)
	// Commit ends the batch. With sync, it and every earlier commit are durable on return.
	Commit(sync bool)
}

// Iterator walks a span. Each move reports whether it found a key; Key and Value last until the next move.
type Iterator interface {
	SeekGE(key []byte) bool
	// SeekVersion is SeekGE among the versions of one key, which lets the engine skip files. Only a seek may follow.
	SeekVersion(key []byte) bool
	SeekLT(key []byte) bool
	Next() bool
	// NextKey skips the remaining versions of the current key.
	NextKey() bool
	Prev() bool
	Key() []byte
	Value() []byte
	// ValueLength is cheap even where Value would read another file.
	ValueLength() int
	// Passed is about how many keys the iterator has gone over so far, with the deleted and overwritten ones that it hid.
	Passed() int
	Close()
}

// Loader gathers the contents of a snapshot, of any size, out of sight.
type Loader interface {
	// Set adds a key above all the earlier ones of its span.
	Set(key, value []byte)
	// Commit makes the gathered keys the whole contents of both spans: atomically, durably,
	// and never without the commits that came before.
	Commit(data Span)
	Abort()
}

// Space is a reading of an engine's disk, in bytes. The zero value is a disk that cannot say, and is never full.
type Space struct {
	Free, Capacity int64
	// Reserve is what the engine needs free to go on working, and Borrowed the part of that which it uses just now.
	Reserve, Borrowed int64
	// Stored is the size of the engine's tables, and Ballast what it would give up before it let a write wait.
	Stored, Ballast int64
}

// Spare is the free space that does not come and go with compactions. A disk with less than its reserve is full.
func (s Space) Spare() int64 { return s.Free + s.Borrowed }

// Ample is the spare space with which a disk that was full no longer is. The margin keeps it from going to and fro.
func (s Space) Ample() int64 { return s.Reserve + s.Reserve/4 }
