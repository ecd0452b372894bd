package pebbledb

import (
	"errors"
	"strconv"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	ballastPieces   = 4
	maxBallastBytes = 32 << 20
)

// ballast is empty files that hold space. When another program takes all the rest, they are given up one at a time,
// so that the node can still start, delete and clean up.
type ballast struct {
	dir        *directory
	pieceBytes int64

	mu sync.Mutex
	// held pieces exist, numbered from 0.
	held int64
	// impossible says that the file system cannot set space aside, so the node does without.
	impossible bool
}

func findBallast(dir *directory, memTable int64) *ballast {
	b := &ballast{dir: dir, pieceBytes: min(8*memTable, maxBallastBytes) / ballastPieces}
	for ; b.held < ballastPieces; b.held++ {
		if _, err := dir.fs.Stat(b.path(b.held)); err != nil {
			break
		}
	}
	return b
}

func (b *ballast) path(piece int64) string {
	return b.dir.fs.PathJoin(b.dir.join(ballastFolder), strconv.FormatInt(piece, 10))
}

// release reports whether there was a piece to give up.
func (b *ballast) release() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held == 0 {
		return false
	}
	b.held--
	return b.dir.fs.Remove(b.path(b.held)) == nil
}

// refill takes up to so many bytes for the pieces that are missing. It returns how many it took, and holds in all.
func (b *ballast) refill(spare int64) (taken, held int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.impossible && b.held < ballastPieces && taken+b.pieceBytes <= spare && b.allocate(b.path(b.held)) {
		b.held, taken = b.held+1, taken+b.pieceBytes
	}
	return taken, b.held * b.pieceBytes
}

func (b *ballast) allocate(path string) bool {
	file, err := b.dir.fs.Create(path, vfs.WriteCategoryUnspecified)
	if err == nil {
		err = errors.Join(file.Preallocate(0, b.pieceBytes), file.Close())
	}
	if err != nil {
		b.impossible = errors.Is(err, errors.ErrUnsupported)
		_ = b.dir.fs.Remove(path) // It holds nothing that matters, and may not exist.
	}
	return err == nil
}
