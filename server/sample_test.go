//go:build sample

package server_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/pebbledb"
)

var sampleName = flag.String("name", "", "the new folder in "+samples)

// TestWriteSample adds to what TestEveryStoredFormatOpens reads. A sample has no certificate, and nothing in it expires
// within a century.
func TestWriteSample(t *testing.T) {
	r := newRig(t)
	r.name = "sample"
	sample := filepath.Join(samples, *sampleName)
	r.must(os.Mkdir(sample, 0o755))

	n := r.cluster(1, 1)[0]
	db := r.dial(n)
	r.must(db.Admin().Split(r.ctx, "g", "k", "p"))
	r.must(db.Admin().Merge(r.ctx, "k"))
	r.must(db.Admin().Set(r.ctx, "history", "1h"))
	r.grant(n, "app", client.RightWrite, "app/")
	r.commit(db, client.OpPut("app/colour", []byte("red")), client.OpPut("gone", []byte("soon")), client.OpAdd("visits", 1),
		client.OpPut("empty", nil), client.OpPut("nul\x00byte", []byte{0, 0xff}), client.OpPut("long", bytes.Repeat([]byte("long "), 300)),
		client.OpPutTTL("session/old", []byte("expires"), meta.MaxTTL))
	past, err := db.Revision(r.ctx, client.Range{})
	r.must(err)
	pastRows, err := r.rowsAt(db, past)
	r.must(err)
	r.commit(db, client.OpPutTTL("session/renewed", nil, meta.MaxTTL))
	r.must(os.Mkdir(filepath.Join(sample, "chain"), 0o755))
	full := r.streamBackup(db, filepath.Join(sample, "chain", "0-full"))
	r.commit(db, client.OpPut("app/colour", []byte("blue")), client.OpDelete("gone"))
	_, err = db.Renew(r.ctx, "session/renewed")
	r.must(err)
	increment := client.BackupSource{Name: filepath.Join(sample, "chain", "1-increment")}
	_, err = db.Admin().Backup(r.ctx, increment.Name, nil, client.IncrementSince(full))
	r.must(err)
	_, err = db.Admin().Compact(r.ctx, nil)
	r.must(err)

	// What came before is in Pebble's tables, and what follows only in logs.
	r.must(n.Close())
	n = r.restart(n, n.Addr())
	db = r.dial(n)
	r.put(n, "app/colour", "green")
	r.commit(db, client.OpPut("app/size", []byte("small")), client.OpAdd("visits", 2), client.OpPutTTL("session/new", nil, meta.MaxTTL-time.Hour))
	written := r.describe(db)
	written.Past, written.PastRows = past, pastRows
	_, err = db.Admin().Backup(r.ctx, filepath.Join(sample, "backup"), nil)
	r.must(err)
	r.streamBackup(db, filepath.Join(sample, "chain", "2-increment"), client.IncrementSince(increment))
	r.must(n.Close())

	r.must(os.RemoveAll(filepath.Join(n.cfg.Data, "ballast")))
	r.must(os.CopyFS(filepath.Join(sample, "data"), os.DirFS(n.cfg.Data)))
	list, err := json.MarshalIndent(written, "", "\t")
	r.must(err)
	r.must(os.WriteFile(filepath.Join(sample, "contents.json"), append(list, '\n'), 0o644))
	r.wantUnappliedEntries(n.cfg.Data)
}

func (r *rig) streamBackup(db *client.Client, path string, options ...client.BackupOption) client.BackupSource {
	r.Helper()
	var stream bytes.Buffer
	_, err := db.Admin().StreamBackup(r.ctx, &stream, nil, options...)
	r.must(err)
	r.must(os.WriteFile(path, stream.Bytes(), 0o644))
	return client.BackupSource{Name: path}
}

func (r *rig) commit(db *client.Client, ops ...client.Op) {
	r.Helper()
	_, err := db.Commit(r.ctx, client.Txn{Then: ops})
	r.must(err)
}

func (r *rig) wantUnappliedEntries(data string) {
	engine, err := pebbledb.Open(data, pebbledb.Options{Memory: 32 << 20, Logger: zap.NewNop()})
	r.must(err)
	st := store.New(engine, 1<<20)
	defer st.Close()
	unapplied := 0
	for replica := range st.Replicas() {
		for _, entry := range replica.Entries {
			if uint64(entry.Index) > replica.State.GetAppliedIndex() {
				unapplied++
			}
		}
	}
	if r.Logf("the sample has %d unapplied log entries", unapplied); unapplied == 0 {
		r.Error("it should have some; remove it, and make another")
	}
}
