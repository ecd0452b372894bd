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
	"github.com/shardd/shardd/internal/test/command"
	"github.com/shardd/shardd/internal/test/expect"
)

// loneSession has a cluster of one node to itself.
func loneSession(t *testing.T) (session, *client.Client) {
	cluster, err := devcluster.Start(t.Context(), devcluster.Config{Nodes: 1, Data: t.TempDir(), Memory: 64 << 20, Name: rand.Text(), Logger: zap.NewNop()})
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, cluster.Close()) })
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
		expect.NoError(t, err)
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
		got := command.Object[importedJSON](s.ok("import %s --json", s.file(saved).Name()))
		expect.Equal(s.t, way, got, importedJSON{Keys: int64(len(want)), Leased: leased})
		found := 0
		for kv, err := range db.Scan(s.t.Context(), client.Range{}) {
			expect.NoError(s.t, err)
			if value, wanted := want[kv.Key]; !wanted || value != string(kv.Value) {
				s.t.Errorf("%s: %.50q arrived as %.50q, and is %.50q", way, kv.Key, kv.Value, value)
			}
			found++
		}
		expect.Equal(s.t, way+": keys", found, len(want))
	}
}

func TestBackupsThroughPipes(t *testing.T) {
	t.Parallel()
	s, _ := loneSession(t)
	s.ok("put a/1 one")
	s.ok("put a/2 two")
	s.ok("put b/1 other")
	full := s.ok("backup -").Stdout
	s.ok("del a/1")
	s.ok("put a/3 three")
	increment := filepath.Join(t.TempDir(), "increment")
	taken := command.Object[backupJSON](s.reading(full).ok("backup %s --since - --json", increment))
	expect.Equal(t, "the changes and the deletions", [2]int64{taken.Keys, taken.Deleted}, [2]int64{2, 1})
	want := s.ok("scan").Stdout

	reader, writer, err := os.Pipe()
	expect.NoError(t, err)
	defer writer.Close()
	expect.NoError(t, reader.Close())
	s.execute(s.file(""), writer, []string{"backup", "-"}).Want(exitUnchanged, "cannot write the stream", "broken pipe")

	s.reading(full).run("restore - %s --prefix a/", increment).Want(exitBadInput, "the range is not empty", `the keys under "a/"`)
	s.ok("del --prefix a/")
	expect.Equal(t, "the keys restored", command.Object[restoredJSON](s.reading(full).ok("restore - %s --prefix a/ --json", increment)).Keys, 2)
	s.ok("scan").Prints(want)

	s.ok("del --all")
	s.reading(full[:len(full)-1]).run("restore -").Want(exitBadInput, "standard input is cut short")
	s.run("restore %s", increment).Want(exitBadInput, "is an increment", "name the full backup first")
	s.ok("scan").Prints("")
	s.ok("restore %s %s", s.file(full).Name(), increment)
	s.ok("scan").Prints(want)
	s.run("backup - --since %s", increment).Want(exitBadInput, "the history since the previous backup", "take a full backup")
}

func TestImportBackupAndRestore(t *testing.T) {
	t.Parallel()
	s, db := loneSession(t)
	dump, err := os.ReadFile("testdata/etcd.json")
	expect.NoError(t, err)
	importsAs(s, db, string(dump), 1, awkwardPairs)
	importsAs(s, db, s.ok("scan --json").Stdout, 0, awkwardPairs)
	s.reading(string(dump)).ok("import -").Prints("ok, imported 7 keys, and skipped 1 key with a lease\n")

	s.ok("put session 1 --ttl 1h")
	exported := s.ok("get session --json").Stdout
	s.ok("del session")
	s.reading(exported).ok("import -")
	expect.Equal(t, "the expiry", command.Object[rowJSON](s.ok("get session --json")).Expires, decode[rowJSON](t, exported).Expires)

	s.reading("nonsense\n").run("import -").Want(exitBadInput, "line 1: malformed JSON", "nothing was imported")
	s.reading(`{"key":"first","value":"1"}`+"\n\n"+`{"key":"third"}`).run("import -").Want(exitMaybeChanged, "line 3: it has no", "1 key was imported")
	s.ok("get first").Prints("1")
	s.run("import absent.json").Want(exitBadInput, "absent.json")

	dir, before := filepath.Join(t.TempDir(), "backup"), s.ok("scan").Stdout
	taken := command.Object[backupJSON](s.ok("backup %s --json", dir))
	expect.Equal(t, "the keys backed up", taken.Keys, 9)
	s.run("backup %s", dir).Want(exitBadInput, "already holds a backup")
	s.run("import %s", dir).Want(exitBadInput, "shardctl restore")
	s.run("restore %s", dir).Want(exitBadInput, "the cluster holds keys")
	s.ok("del --all")
	expect.Equal(t, "the backup restored", command.Object[restoredJSON](s.ok("restore %s --json", dir)).Backup, taken)
	s.ok("scan").Prints(before)

	s.ok("del --all")
	interrupted, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	_, err = db.Admin().Restore(interrupted, dir, func(p client.Progress) {
		if p.Stage == client.StageFinishing {
			interrupt()
		}
	})
	expect.Equal(t, "the restore was interrupted", errors.Is(err, client.ErrUnknownOutcome), true)
	unfinished := "the restore of backup " + taken.ID + " has not finished"
	expect.Equal(t, "status tells of it", strings.Contains(s.ok("status").Stdout, unfinished), true)
	s.run("backup %s-2", dir).Want(exitBadInput, unfinished, "--abandon")
	s.ok("restore --abandon --json").Prints(`{"abandoned":true}` + "\n")
	s.ok("restore --abandon --json").Prints(`{"abandoned":false}` + "\n")
	expect.Equal(t, "status tells of it", strings.Contains(s.ok("status").Stdout, "restore"), false)
	expect.Equal(t, "the keys backed up", command.Object[backupJSON](s.ok("backup %s-2 --json", dir)).Keys, 9)

	offline := session{t: t}
	expect.Equal(t, "the backup verified", command.Object[backupJSON](offline.ok("restore %s --verify --json", dir)), taken)
	expect.NoError(t, os.Truncate(filepath.Join(dir, "data-0"), 10))
	offline.run("restore %s --verify", dir).Want(exitBadInput, "data-0 is cut short")
}
