package server_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
)

// gaugedDisk is the real one, which says that it has as much free as the test likes.
type gaugedDisk struct {
	vfs.FS
	free atomic.Uint64
}

const gaugedBytes = 128 << 20

func (d *gaugedDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: d.free.Load(), TotalBytes: gaugedBytes}, nil
}

func TestAFullDiskRefusesNewWritesUntilItHasRoom(t *testing.T) {
	r, disk := newRig(t), &gaugedDisk{FS: vfs.Default}
	disk.free.Store(gaugedBytes)
	n := r.start(r.config().OnDisk(disk))
	db, kv := r.dial(n), api.NewKVClient(r.plain(n))
	_, err := db.Admin().Init(r.ctx, 1, nil)
	r.must(err)
	before := &api.PutRequest{Key: []byte("doomed/1"), RequestId: "before"}
	applied, err := kv.Put(r.ctx, before)
	r.must(err)

	disk.free.Store(1 << 20)
	r.awaitLog(n, "the disk of n1 is full")
	_, err = db.Put(r.ctx, "k", nil)
	r.wantError(err, client.ErrNoSpace, "the disk of n1 is full", "delete keys")
	_, err = db.Update(r.ctx, func(tx *client.Tx) error { tx.Put("k", nil); return nil })
	r.wantError(err, client.ErrNoSpace, "n1")
	for _, id := range []string{"", "during"} {
		if _, err := kv.Put(r.ctx, &api.PutRequest{Key: []byte("k"), RequestId: id}); status.Code(err) != codes.ResourceExhausted ||
			!strings.HasPrefix(status.Convert(err).Message(), diskFullMark) {
			t.Errorf("a plain put with the id %q ended with %v", id, err)
		}
	}
	if again, err := kv.Put(r.ctx, before); err != nil || again.Revision != applied.Revision {
		t.Errorf("a put that was applied at %d was sent again, and got %v, %v", applied.Revision, again, err)
	}
	if deleted, err := db.DeleteRange(r.ctx, client.Prefix("doomed/")); deleted != 1 || err != nil {
		t.Errorf("a range deletion gave %d, %v", deleted, err)
	}
	r.must(db.Admin().Set(r.ctx, "history", "1m"))
	health, err := db.Admin().Status(r.ctx)
	if r.must(err); !slices.ContainsFunc(health.Problems, func(p string) bool { return strings.Contains(p, "n1 (1.0 MiB free) is out of disk space") }) {
		t.Errorf("the problems are %q", health.Problems)
	}

	r.must(n.Close())
	n = r.restart(n, n.Addr())
	r.wantError(func() error { _, err := r.dial(n).Put(r.ctx, "k", nil); return err }(), client.ErrNoSpace)
	disk.free.Store(gaugedBytes)
	r.awaitLog(n, "the disk has room again")
	r.put(n, "k", "taken")
}

func TestCompactFreesAllButWhatTheHistorySettingKeeps(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(2, 1)
	db := r.dial(nodes[0])
	r.must(db.Admin().Set(r.ctx, "history", "5s"))
	const values, valueBytes = 24, 256 << 10 // Too little for a node to compact by itself.
	var filled int64
	for i := range values {
		value := make([]byte, valueBytes)
		_, _ = rand.Read(value)
		revision, err := db.Put(r.ctx, fmt.Sprint("bulk/", i), value)
		r.must(err)
		filled = revision
	}
	_, err := db.DeleteRange(r.ctx, client.Prefix("bulk/"))
	r.must(err)
	time.Sleep(6 * time.Second)
	_, err = db.Get(r.ctx, "bulk/0", client.At(filled))
	r.must(err) // The values are older than the history, and kept as surplus.

	reports := 0
	ended, err := db.Admin().Compact(r.ctx, func([]client.Compaction) { reports++ })
	r.must(err)
	var freed int64
	for _, c := range ended {
		freed += c.BeforeBytes - c.AfterBytes
	}
	if len(ended) != 2 || !ended[0].Done || !ended[1].Done || reports < 4 || freed < values*valueBytes/2 {
		t.Errorf("after %d reports it ended with %+v", reports, ended)
	}
	_, err = db.Get(r.ctx, "bulk/0", client.At(filled))
	r.wantError(err, client.ErrCompacted)
	members, err := db.Admin().Nodes(r.ctx)
	if r.must(err); members[0].UsedBytes <= members[0].Bytes || members[0].Bytes > valueBytes {
		t.Errorf("n1 is %+v", members[0])
	}

	r.must(db.Admin().Set(r.ctx, "history", "1h"))
	replaced, err := db.Put(r.ctx, "k", []byte("old"))
	r.must(err)
	r.put(nodes[0], "k", "new")
	_, err = db.Admin().Compact(r.ctx, nil)
	r.must(err)
	if old, err := db.Get(r.ctx, "k", client.At(replaced)); err != nil || string(old.Value) != "old" {
		t.Errorf("the history holds %q, %v", old.Value, err)
	}

	r.must(nodes[1].Close())
	ended, err = db.Admin().Compact(r.ctx, nil)
	if r.wantError(err, client.ErrUnknownOutcome, "n2 was not compacted", "safe to repeat"); !ended[0].Done || ended[1].Err == nil {
		t.Errorf("with n2 down it ended with %+v", ended)
	}
}
