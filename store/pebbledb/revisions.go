package pebbledb

import (
	"math"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// Every block and table records the revisions that it holds, so a watch that catches up skips what is older.
// A version's deletion has the version's key, so a filter never hides the one and shows the other.
const revisionsProperty = "shardd.revisions"

func collectRevisions() pebble.BlockPropertyCollector {
	return sstable.NewBlockIntervalCollector(revisionsProperty, revisionMapper{}, nil)
}

func blocksAfter(revision meta.Revision) []pebble.BlockPropertyFilter {
	return []pebble.BlockPropertyFilter{sstable.NewBlockIntervalFilter(revisionsProperty, uint64(revision)+1, math.MaxUint64, nil)}
}

type revisionMapper struct{}

func (revisionMapper) MapPointKey(key sstable.InternalKey, _ []byte) (sstable.BlockInterval, error) {
	revision, versioned := store.RevisionOf(key.UserKey)
	if !versioned {
		return sstable.BlockInterval{}, nil
	}
	return sstable.BlockInterval{Lower: uint64(revision), Upper: uint64(revision) + 1}, nil
}

func (revisionMapper) MapRangeKeys(sstable.Span) (sstable.BlockInterval, error) {
	return sstable.BlockInterval{}, nil
}
