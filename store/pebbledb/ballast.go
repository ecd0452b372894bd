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

// ballast is a few empty files that hold disk space. When another program takes all the rest, the files are deleted one at a
// time, so that the node can still start, delete data and compact.
type ballast struct {
	dir        *directory
	pieceBytes int64

	mu sync.Mutex
	// held counts the pieces that exist. They are numbered from 0.
	held int64
	// unsupported says that the file system cannot preallocate space, so the node does without ballast.
	unsupported bool
}

// findBallast counts the pieces that an earlier run left. Their size follows that of a memory table.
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

// release deletes one piece, and reports whether that freed any space.
func (b *ballast) release() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held == 0 {
		return false
	}
	b.held--
	return b.dir.fs.Remove(b.path(b.held)) == nil
}

// refill spends up to spare bytes on the missing pieces. It returns the bytes that it took, and those now held in all.
func (b *ballast) refill(spare int64) (taken, held int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.unsupported && b.held < ballastPieces && taken+b.pieceBytes <= spare {
		if err := b.allocate(b.path(b.held)); err != nil {
			b.unsupported = errors.Is(err, errors.ErrUnsupported)
			_ = b.dir.fs.Remove(b.path(b.held)) // The piece holds nothing that matters, and may not exist.
			break
		}
		b.held++
		taken += b.pieceBytes
	}
	return taken, b.held * b.pieceBytes
}

func (b *ballast) allocate(path string) error {
	file, err := b.dir.fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return errors.Join(file.Preallocate(0, b.pieceBytes), file.Close())
}
