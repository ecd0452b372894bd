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
	disk *waitingFS

	mu sync.Mutex
	// input is the blob file that is being rewritten.
	input fileNumber
	// output is the path of the copy, once Pebble has asked to create it.
	output string
}

func (r *blobRewrites) began(info pebble.BlobFileRewriteInfo) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.input = fileNumber(info.Input.DiskFileNum)
	r.output = ""
}

// creating records the path of the copy, and verifies the input, since Pebble would panic at damage without naming the file.
// The input is read here because Pebble holds a lock while it calls began.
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

// ended deletes the half-written copy of a rewrite that failed, and reports the failure.
func (r *blobRewrites) ended(info pebble.BlobFileRewriteInfo) {
	if info.Err == nil {
		return
	}
	r.mu.Lock()
	output := r.output
	r.mu.Unlock()
	// Pebble itself removes a copy that it has finished. Only a finished copy has a file number here.
	if output != "" && info.Output.DiskFileNum == 0 {
		if err := r.disk.Remove(output); !errors.Is(err, fs.ErrNotExist) {
			info.Err = errors.Join(info.Err, err)
		}
	}
	r.disk.health.backgroundError(info.Err, time.Now())
}
