package pebbledb

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/store"
)

// probeVariable makes the test binary a second process that tries to open a directory.
const probeVariable = "PEBBLEDB_TEST_OPEN"

func TestMain(m *testing.M) {
	if path := os.Getenv(probeVariable); path != "" {
		_, err := Open(path, Options{Memory: 1})
		fmt.Println(errors.Is(err, ErrRefused), err)
		return
	}
	m.Run()
}

func mustOpen(t *testing.T, path string, disk vfs.FS) store.Engine {
	t.Helper()
	e, err := Open(path, Options{Memory: 1, FS: disk})
	expect.NoError(t, err)
	return e
}

func contents(t *testing.T, root string) map[string]string {
	files := map[string]string{}
	expect.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(path)
		}
		files[path] = string(data)
		return err
	}))
	return files
}

func TestRefusesAndLeavesUntouched(t *testing.T) {
	for _, c := range []struct{ file, text, open, advice string }{
		{formatFile, fmt.Sprintf(formatLine, store.FormatVersion+1), ".", "run a newer shardd"},
		{formatFile, "", ".", "names no format"},
		{"notes.txt", "mine", ".", `holds "notes.txt"`},
		{"LOCK", "another program's", ".", "is not shardd's"},
		{"notes.txt", "mine", "notes.txt", "it is a file"},
	} {
		t.Run(c.advice, func(t *testing.T) {
			root := t.TempDir()
			expect.NoError(t, os.WriteFile(filepath.Join(root, c.file), []byte(c.text), 0o600))
			before := contents(t, root)
			_, err := Open(filepath.Join(root, c.open), Options{})
			if !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), c.advice) {
				t.Errorf("got %v", err)
			}
			if after := contents(t, root); !maps.Equal(before, after) {
				t.Errorf("the directory went from %q to %q", before, after)
			}
		})
	}
}

func TestRefusesDirectoryInUse(t *testing.T) {
	path, alias := t.TempDir(), filepath.Join(t.TempDir(), "alias")
	expect.NoError(t, os.Mkdir(filepath.Join(path, "lost+found"), 0o700))
	expect.NoError(t, os.Symlink(path, alias))
	e := mustOpen(t, path, nil)
	for _, name := range []string{path, alias} {
		if _, err := Open(name, Options{}); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), "in use") {
			t.Errorf("opening %s again gives %v", name, err)
		}
	}
	other := exec.Command(os.Args[0])
	other.Env = append(os.Environ(), probeVariable+"="+path)
	if out, err := other.Output(); err != nil || !strings.HasPrefix(string(out), "true") || !strings.Contains(string(out), "in use") {
		t.Errorf("another process says %q, %v", out, err)
	}
	expect.NoError(t, e.Close())
	expect.NoError(t, mustOpen(t, alias, nil).Close())
}

// crashAtEachStep gathers what a crash would leave before each change to the disk that it returns.
func crashAtEachStep(disk *vfs.MemFS) (watched vfs.FS, survivors *[]*vfs.MemFS) {
	var mu sync.Mutex
	survivors = new([]*vfs.MemFS)
	return errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsRead {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		for _, percent := range []int{0, 100} {
			cfg := vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: rand.New(rand.NewPCG(1, 1))}
			*survivors = append(*survivors, disk.CrashClone(cfg))
		}
		return nil
	})), survivors
}

func TestOpensAfterCrashAtEachStepOfCreation(t *testing.T) {
	watched, survivors := crashAtEachStep(vfs.NewCrashableMem())
	expect.NoError(t, mustOpen(t, "a/b/data", watched).Close())
	for _, survivor := range *survivors {
		expect.NoError(t, mustOpen(t, "a/b/data", survivor).Close())
	}
}

// Until a folder is synced, a power cut may keep any of its new names and lose the others.
func TestOpensWhicheverUnsyncedNamesSurvive(t *testing.T) {
	disk, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 1))
	e := mustOpen(t, "data", disk)
	b := e.NewBatch(0)
	b.Set([]byte("i"), []byte("synced"))
	b.Commit(true)
	expect.NoError(t, e.Close())

	var mu sync.Mutex
	var survivors []*vfs.MemFS
	watched := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		for i := 0; i < 20 && op.Kind == errorfs.OpFileSync && op.Path == "data/"+pebbleFolder; i++ {
			survivors = append(survivors, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: random}))
		}
		return nil
	}))
	expect.NoError(t, mustOpen(t, "data", watched).Close())
	if len(survivors) == 0 {
		t.Fatal("opening never synced the folder")
	}
	for _, survivor := range survivors {
		e := mustOpen(t, "data", survivor)
		if value, _ := e.Get([]byte("i")); string(value) != "synced" {
			t.Errorf("the key holds %q", value)
		}
		expect.NoError(t, e.Close())
	}
}

func TestOpenEmptiesScratchFolder(t *testing.T) {
	path := t.TempDir()
	expect.NoError(t, mustOpen(t, path, nil).Close())
	leftover := filepath.Join(path, scratchFolder, "1.sst")
	expect.NoError(t, os.WriteFile(leftover, nil, 0o600))
	expect.NoError(t, mustOpen(t, path, nil).Close())
	if _, err := os.Stat(leftover); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the leftover gives %v", err)
	}
}
