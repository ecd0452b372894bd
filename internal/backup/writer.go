package backup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/internal/meta"
)

// Only the owner may read a backup, since it holds every secret in the cluster.
const (
	dirMode  = 0o700
	fileMode = 0o600
)

// Writer makes a backup in a directory. It ends with Commit or Abandon.
type Writer struct {
	dir   string
	files []*dataFile
	// made is the directories that Create made, innermost first.
	made []string
}

type dataFile struct {
	*os.File
	size int64
}

// Create begins a backup in a directory that holds none, and makes the directory if need be.
func Create(dir string) (*Writer, error) {
	if dir == "" {
		return nil, errors.New("the directory's name is empty")
	}
	if IsURL(dir) {
		return nil, fmt.Errorf("%s is a URL, and not a directory; write the backup as a stream, and pipe that to it", dir)
	}
	if _, err := os.Lstat(filepath.Join(dir, manifestName)); err == nil {
		return nil, fmt.Errorf("%s already holds a backup; choose another directory", dir)
	}
	w := &Writer{dir: dir}
	for path := filepath.Clean(dir); isAbsent(path); path = filepath.Dir(path) {
		w.made = append(w.made, path)
	}
	err := os.MkdirAll(dir, dirMode)
	if err == nil {
		err = w.AddFile() // Of two backups at once, only one can create the first file.
	}
	if errors.Is(err, fs.ErrExist) && holdsData(dir) {
		return nil, fmt.Errorf("%s holds a backup that was interrupted or is still running; remove it, or choose another directory", dir)
	}
	if err != nil {
		w.Abandon()
		return nil, err
	}
	return w, nil
}

var urlStart = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*://`)

// IsURL reports whether a name is meant for another machine's storage, though it would also pass for a local path.
func IsURL(name string) bool { return urlStart.MatchString(name) }

func isAbsent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func createFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
}

// AddFile adds a data file, so that one more part can be written at a time. Files are numbered from 0, which Create adds.
func (w *Writer) AddFile() error {
	file, err := createFile(dataPath(w.dir, len(w.files)))
	if err != nil {
		return err
	}
	w.files = append(w.files, &dataFile{File: file})
	return nil
}

// Part begins one of a manifest's parts in a file, and gives the function that adds rows to it.
// Different files may be written at once.
func (w *Writer) Part(m *Manifest, index, file int) (add func(meta.Rows) error) {
	part, f, sum := &m.Parts[index], w.files[file], checksum(m.seed(index))
	part.File = file
	part.Offset = f.size
	return func(rows meta.Rows) error {
		if len(rows) == 0 {
			return nil
		}
		part.count(rows)
		header := sum.header(rows)
		for _, b := range [...][]byte{header, rows} {
			if _, err := f.Write(b); err != nil {
				return err
			}
			f.size += int64(len(b))
		}
		part.Bytes = f.size - part.Offset
		return nil
	}
}

// Commit makes the backup whole and durable. The manifest gets its name only when all else is on the disk.
func (w *Writer) Commit(m *Manifest) error {
	var syncs errgroup.Group
	for _, f := range w.files {
		syncs.Go(func() error { return syncAndClose(f.File) })
		m.Files = append(m.Files, f.size)
	}
	if err := syncs.Wait(); err != nil {
		return err
	}
	encoded, err := m.encode()
	if err != nil {
		return err
	}
	draft, err := createFile(w.draftPath())
	if err != nil {
		return err
	}
	_, err = draft.Write(encoded)
	if err := cmp.Or(err, syncAndClose(draft), syncDir(w.dir)); err != nil {
		return err
	}
	if err := os.Rename(w.draftPath(), filepath.Join(w.dir, manifestName)); err != nil {
		return err
	}
	err = syncDir(w.dir)
	for _, made := range w.made {
		err = cmp.Or(err, syncDir(filepath.Dir(made)))
	}
	if err != nil {
		os.Remove(filepath.Join(w.dir, manifestName))
	}
	return err
}

func (w *Writer) draftPath() string { return filepath.Join(w.dir, manifestName+".draft") }

func syncAndClose(file *os.File) error { return cmp.Or(file.Sync(), file.Close()) }

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return syncAndClose(dir)
}

// Abandon removes what was written, as far as it can, so that the directory can be used again.
func (w *Writer) Abandon() {
	if len(w.files) > 0 {
		os.Remove(w.draftPath())
	}
	for _, f := range w.files {
		f.Close()
		os.Remove(f.Name())
	}
	for _, made := range w.made {
		os.Remove(made)
	}
}
