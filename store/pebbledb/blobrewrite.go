package pebbledb

import (
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// blobRewriteCategory marks the file that a rewrite creates.
const blobRewriteCategory vfs.DiskWriteCategory = "pebble-blob-file-rewrite"

// blobRewrites follows Pebble as it copies the live values out of blob files, one file at a time.
// When that fails, Pebble reports no error and forgets the half-written copy, whose space is then lost until a restart.
type blobRewrites struct {
	disk *patientDisk

	mu    sync.Mutex
	input fileNumber
	// output is the path of the copy, once that has been asked for.
	output string
}

func (r *blobRewrites) began(info pebble.BlobFileRewriteInfo) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.input = fileNumber(info.Input.DiskFileNum)
	r.output = ""
}

// creating also checks the input, since damage to it would be a bare panic. Pebble holds no lock here, as it does in began.
func (r *blobRewrites) creating(output string) error {
	r.mu.Lock()
	r.output = output
	name := blobName(r.input)
	r.mu.Unlock()
	data, err := readFile(r.disk, r.disk.PathJoin(r.disk.PathDir(output), r.disk.PathBase(name)), nil)
	if err == nil {
		r.disk.health.check("read", checkBlobFile(name, data))
	}
	return err
}

func (r *blobRewrites) ended(info pebble.BlobFileRewriteInfo) {
	if info.Err == nil {
		return
	}
	r.mu.Lock()
	output := r.output
	r.mu.Unlock()
	// Pebble removes a copy that it has finished, and only such a one has a number here.
	if output != "" && info.Output.DiskFileNum == 0 {
		if err := r.disk.Remove(output); !errors.Is(err, fs.ErrNotExist) {
			info.Err = errors.Join(info.Err, err)
		}
	}
	r.disk.health.backgroundError(info.Err, time.Now())
}
