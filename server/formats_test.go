package server_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/store"
)

// Each folder in samples holds a data directory and a backup as some release wrote them, and a list of their contents.
// From format 2 on it also has a chain: a full backup and increments, as streams and directories, whose names are in order.
// None is ever changed or removed; CONTRIBUTING.md says how to add one.
const samples = "testdata/formats"

// historyGrace is how long after its start a node keeps history that is past its time, as a sample's is.
const historyGrace = 3 * time.Second

// contents is what a sample holds.
type contents struct {
	Rows []client.KV
	// PastRows is what there was at the revision Past.
	Past       int64
	PastRows   []client.KV
	Boundaries []string
	Grants     []client.Grant
	Settings   map[string]string
}

func TestEveryStoredFormatOpens(t *testing.T) {
	t.Parallel()
	folders, err := os.ReadDir(samples)
	if err != nil {
		t.Fatal(err)
	}
	sampled := false
	for _, folder := range folders {
		sample := filepath.Join(samples, folder.Name())
		t.Run(folder.Name()+"/data", func(t *testing.T) { newRig(t).openSample(sample) })
		t.Run(folder.Name()+"/backup", func(t *testing.T) { newRig(t).restoreSample(sample, "backup") })
		if folder.Name() != "1" {
			t.Run(folder.Name()+"/chain", func(t *testing.T) { newRig(t).restoreSample(sample, "chain/*") })
		}
		format, _ := os.ReadFile(filepath.Join(sample, "data", "shardd.format"))
		sampled = sampled || bytes.HasSuffix(format, fmt.Appendf(nil, " %d\n", store.FormatVersion))
	}
	if !sampled {
		t.Errorf("%s has no sample of format %d; CONTRIBUTING.md says how to add one", samples, store.FormatVersion)
	}
}

func (r *rig) openSample(sample string) {
	want, cfg := r.contentsOf(sample), r.config()
	cfg.Data, cfg.Cluster = r.copyOf(filepath.Join(sample, "data")), ""
	started := time.Now()
	n := r.start(cfg)
	db := r.dial(n)

	past, err := r.rowsAt(db, want.Past)
	if !errors.Is(err, client.ErrCompacted) || time.Since(started) < historyGrace {
		r.must(err)
		r.wantSame("the past", past, want.PastRows)
	}
	r.wantContents(db, want, func(*client.KV) {})

	r.must(db.Admin().Split(r.ctx, "later"))
	r.put(n, "later", "kept")
	r.must(n.Close())
	r.wantValue(r.restart(n, n.Addr()), "later", "kept")
}

// restoreSample restores the chain of the sample's backups that match a pattern.
func (r *rig) restoreSample(sample, pattern string) {
	paths, err := filepath.Glob(filepath.Join(r.copyOf(sample), pattern))
	r.must(err)
	var chain []client.BackupSource
	for _, path := range paths {
		chain = append(chain, client.BackupSource{Name: path})
	}
	db := r.dial(r.cluster(1, 1)[0])
	_, err = db.Admin().RestoreChain(r.ctx, chain, nil)
	r.must(err)
	r.wantContents(db, r.contentsOf(sample), func(row *client.KV) { row.Revision = 0 })
}

// wantContents compares the rows after blur has removed what may differ.
func (r *rig) wantContents(db *client.Client, want contents, blur func(*client.KV)) {
	r.Helper()
	got := r.describe(db)
	for _, rows := range [][]client.KV{got.Rows, want.Rows} {
		for i := range rows {
			blur(&rows[i])
		}
	}
	r.wantSame("the present", got.Rows, want.Rows)
	if !slices.Equal(got.Boundaries, want.Boundaries) || !slices.Equal(got.Grants, want.Grants) {
		r.Errorf("the boundaries are %q and the grants %v, want %q and %v", got.Boundaries, got.Grants, want.Boundaries, want.Grants)
	}
	for name, value := range want.Settings {
		if got.Settings[name] != value {
			r.Errorf("%s is %q, want %q", name, got.Settings[name], value)
		}
	}
}

func (r *rig) wantSame(what string, got, want []client.KV) {
	r.Helper()
	same := func(a, b client.KV) bool {
		return a.Key == b.Key && bytes.Equal(a.Value, b.Value) && a.Revision == b.Revision && a.Expires.Equal(b.Expires)
	}
	if len(want) == 0 || !slices.EqualFunc(got, want, same) {
		r.Errorf("%s is\n%v, want\n%v", what, got, want)
	}
}

// describe leaves out the past.
func (r *rig) describe(db *client.Client) contents {
	r.Helper()
	rows, err := r.rowsAt(db, 0)
	r.must(err)
	grants, err := db.Admin().Grants(r.ctx)
	r.must(err)
	found := contents{Rows: rows, Grants: grants, Settings: map[string]string{}}
	shards, err := db.Admin().Shards(r.ctx)
	r.must(err)
	for _, shard := range shards {
		found.Boundaries = append(found.Boundaries, shard.Range.Start)
	}
	settings, err := db.Admin().Settings(r.ctx)
	r.must(err)
	for _, setting := range settings {
		found.Settings[setting.Name] = setting.Value
	}
	return found
}

func (r *rig) rowsAt(db *client.Client, revision int64) (rows []client.KV, err error) {
	for row, err := range db.Scan(r.ctx, client.Range{}, client.At(revision)) {
		if err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func (r *rig) contentsOf(sample string) (c contents) {
	r.Helper()
	r.must(json.Unmarshal(r.readFile(sample, "contents.json"), &c))
	return c
}

func (r *rig) copyOf(dir string) string {
	r.Helper()
	copied := r.TempDir()
	r.must(os.CopyFS(copied, os.DirFS(dir)))
	return copied
}
