package main

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"
	"golang.org/x/text/encoding/unicode"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/devcluster"
)

// loneSession has a cluster of one node to itself.
func loneSession(t *testing.T) (session, *client.Client) {
	cluster, err := devcluster.Start(t.Context(), devcluster.Config{Nodes: 1, Data: t.TempDir(), Memory: 64 << 20, Name: rand.Text(), Logger: zap.NewNop()})
	check(t, err)
	t.Cleanup(func() { check(t, cluster.Close()) })
	return session{t: t, endpoints: cluster.Endpoints[0]}, cluster.Client
}

// awkwardPairs are in testdata/etcd.json, with one more that has a lease.
var awkwardPairs = map[string]string{
	"\x00": "\x00", "\xff\xfe": "\xff", "empty": "", "line\r\nbreak": " \t\n", `"quoted" \ <b>`: `{"key":"a"}`,
	"ключ/🔑": "\ufeffзначение\u2028", "\x1b[31m": "\xed\xa0\x80",
}

// savings gives a file in each way that editors and shells save it.
func savings(t *testing.T, clean string) map[string]string {
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	inUTF16 := func(order unicode.Endianness) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
		check(t, err)
		return encoded
	}
	return map[string]string{
		"clean": clean, "BOM": "\ufeff" + clean, "CRLF": crlf, "no last newline": strings.TrimSpace(clean),
		"blank lines": "\n \n" + strings.ReplaceAll(clean, "\n", "\n\n"),
		"UTF-16LE":    inUTF16(unicode.LittleEndian), "UTF-16BE": inUTF16(unicode.BigEndian),
	}
}

// importsAs checks that every saving of a file leaves an emptied cluster with just these keys.
func importsAs(s session, db *client.Client, file string, leased int64, want map[string]string) {
	for way, saved := range savings(s.t, file) {
		s.ok("del --all")
		got := decode[importedJSON](s.t, s.ok("import %s --json", s.file(saved).Name()).stdout)
		same(s.t, way, got, importedJSON{Keys: int64(len(want)), Leased: leased})
		found := 0
		for kv, err := range db.Scan(s.t.Context(), client.Range{}) {
			check(s.t, err)
			if value, wanted := want[kv.Key]; !wanted || value != string(kv.Value) {
				s.t.Errorf("%s: %.50q arrived as %.50q, and is %.50q", way, kv.Key, kv.Value, value)
			}
			found++
		}
		same(s.t, way+": keys", found, len(want))
	}
}

func TestImportBackupAndRestore(t *testing.T) {
	t.Parallel()
	s, db := loneSession(t)
	dump, err := os.ReadFile("testdata/etcd.json")
	check(t, err)
	importsAs(s, db, string(dump), 1, awkwardPairs)
	importsAs(s, db, s.ok("scan --json").stdout, 0, awkwardPairs)
	s.reading(string(dump)).ok("import -").prints("ok, imported 7 keys, and skipped 1 key with a lease\n")

	s.ok("put session 1 --ttl 1h")
	exported := s.ok("get session --json").stdout
	s.ok("del session")
	s.reading(exported).ok("import -")
	same(t, "the expiry", decode[rowJSON](t, s.ok("get session --json").stdout).Expires, decode[rowJSON](t, exported).Expires)

	s.reading("nonsense\n").run("import -").want(exitBadInput, "line 1: malformed JSON", "nothing was imported")
	s.reading(`{"key":"first","value":"1"}`+"\n\n"+`{"key":"third"}`).run("import -").want(exitMaybeChanged, "line 3: it has no", "1 key was imported")
	s.ok("get first").prints("1")
	s.run("import absent.json").want(exitBadInput, "absent.json")

	dir, before := filepath.Join(t.TempDir(), "backup"), s.ok("scan").stdout
	taken := decode[backupJSON](t, s.ok("backup %s --json", dir).stdout)
	same(t, "the keys backed up", taken.Keys, 9)
	s.run("backup %s", dir).want(exitBadInput, "already holds a backup")
	s.run("import %s", dir).want(exitBadInput, "shardctl restore")
	s.run("restore %s", dir).want(exitBadInput, "the cluster holds keys")
	s.ok("del --all")
	same(t, "the backup restored", decode[restoredJSON](t, s.ok("restore %s --json", dir).stdout).Backup, taken)
	s.ok("scan").prints("%s", before)

	s.ok("del --all")
	interrupted, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	_, err = db.Admin().Restore(interrupted, dir, func(p client.Progress) {
		if p.Stage == client.StageFinishing {
			interrupt()
		}
	})
	same(t, "the restore was interrupted", errors.Is(err, client.ErrUnknownOutcome), true)
	unfinished := "the restore of backup " + taken.ID + " has not finished"
	same(t, "status tells of it", strings.Contains(s.ok("status").stdout, unfinished), true)
	s.run("backup %s-2", dir).want(exitBadInput, unfinished, "--abandon")
	s.ok("restore --abandon --json").prints(`{"abandoned":true}` + "\n")
	s.ok("restore --abandon --json").prints(`{"abandoned":false}` + "\n")
	same(t, "status tells of it", strings.Contains(s.ok("status").stdout, "restore"), false)
	same(t, "the keys backed up", decode[backupJSON](t, s.ok("backup %s-2 --json", dir).stdout).Keys, 9)

	offline := session{t: t}
	same(t, "the backup verified", decode[backupJSON](t, offline.ok("restore %s --verify --json", dir).stdout), taken)
	check(t, os.Truncate(filepath.Join(dir, "data-0"), 10))
	offline.run("restore %s --verify", dir).want(exitBadInput, "data-0 is cut short")
}
