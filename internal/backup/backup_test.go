package backup

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/expect"
)

func row(key string) meta.Rows {
	return meta.Rows{}.Append(meta.Row{Key: []byte(key), Value: []byte("value")})
}

// draft writes three parts of two blocks each into two files.
func draft(t *testing.T) (dir string, w *Writer, m *Manifest) {
	dir = filepath.Join(t.TempDir(), "backups", "monday")
	w, err := Create(dir)
	expect.NoError(t, err)
	expect.NoError(t, w.AddFile())
	m = &Manifest{ID: rand.Text(), Revision: 1, Parts: []Part{{}, {Start: []byte("h")}, {Start: []byte("p"), Pinned: true}}}
	for i, key := range []string{"a", "h", "p"} {
		add := w.Part(m, i, i%2)
		for _, rows := range []meta.Rows{row(key + "1"), nil, row(key + "2")} {
			expect.NoError(t, add(rows))
		}
	}
	return dir, w, m
}

func whole(t *testing.T) string {
	dir, w, m := draft(t)
	expect.NoError(t, w.Commit(m))
	return dir
}

func readAll(dir string) (all meta.Rows, err error) {
	r, err := Open(dir)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	err = r.blocks(func(_ block, rows meta.Rows) error {
		all = append(all, rows...)
		return nil
	})
	return all, err
}

func TestABackupReadsBackAndIsPrivate(t *testing.T) {
	dir := whole(t)
	rows, err := readAll(dir)
	if want := slices.Concat(row("a1"), row("a2"), row("h1"), row("h2"), row("p1"), row("p2")); err != nil || !bytes.Equal(rows, want) {
		t.Errorf("read %q, %v; want %q", rows, err, want)
	}
	for name, want := range map[string]os.FileMode{".": dirMode, "..": dirMode, manifestName: fileMode, "data-0": fileMode, "data-1": fileMode} {
		info, err := os.Stat(filepath.Join(dir, name))
		if expect.NoError(t, err); info.Mode().Perm() != want {
			t.Errorf("%s has mode %v, want %v", name, info.Mode().Perm(), want)
		}
	}
	_, err = Create(dir)
	expect.ErrorSaying(t, err, "already holds a backup")
}

func TestAnInterruptedBackupIsNotTakenForWhole(t *testing.T) {
	dir, w, _ := draft(t)
	_, err := Open(dir)
	expect.ErrorSaying(t, err, "interrupted")
	_, err = Create(dir)
	expect.ErrorSaying(t, err, "interrupted or is still running")
	if !holdsData(dir) {
		t.Error("the refused backup removed the running one's files")
	}
	w.Abandon()
	_, err = Open(dir)
	expect.ErrorSaying(t, err, "there is no directory")
	_, err = Open(t.TempDir())
	expect.ErrorSaying(t, err, "holds no backup")
}

func TestEveryFlippedBitAndEveryCutIsFound(t *testing.T) {
	dir := whole(t)
	for _, name := range []string{manifestName, "data-0", "data-1"} {
		path := filepath.Join(dir, name)
		sound, err := os.ReadFile(path)
		expect.NoError(t, err)
		refuses := func(content []byte, what string, at int) {
			expect.NoError(t, os.WriteFile(path, content, fileMode))
			if _, err := readAll(dir); err == nil || !strings.Contains(err.Error(), dir) {
				t.Fatalf("%s, %s at byte %d: %v", name, what, at, err)
			}
		}
		for at := range len(bytes.TrimSpace(sound)) {
			flipped := bytes.Clone(sound)
			flipped[at] ^= 1 << (at % 5)
			refuses(flipped, "flipped", at)
			refuses(sound[:at], "cut", at)
		}
		refuses(append(bytes.Clone(sound), 0), "extended", len(sound))
		expect.NoError(t, os.WriteFile(path, sound, fileMode))
	}
}

func TestDamageIsNamed(t *testing.T) {
	edit := func(dir, old, replacement string) error {
		text, err := os.ReadFile(filepath.Join(dir, manifestName))
		expect.NoError(t, err)
		return os.WriteFile(filepath.Join(dir, manifestName), bytes.Replace(text, []byte(old), []byte(replacement), 1), fileMode)
	}
	for words, damage := range map[string]func(dir string) error{
		"data-1 is missing":                 func(dir string) error { return os.Remove(dataPath(dir, 1)) },
		"data-0 is cut short: it has 5 byt": func(dir string) error { return os.Truncate(dataPath(dir, 0), 5) },
		"data-1 is damaged in the block":    func(dir string) error { return os.Rename(dataPath(whole(t), 1), dataPath(dir, 1)) },
		"is in format 3":                    func(dir string) error { return edit(dir, `format": 2`, `format": 3`) },
		"does not match its checksum":       func(dir string) error { return edit(dir, `"pinned": true`, `"pinned": false`) },
	} {
		dir := whole(t)
		expect.NoError(t, damage(dir))
		_, err := readAll(dir)
		expect.ErrorSaying(t, err, words)
	}
}
