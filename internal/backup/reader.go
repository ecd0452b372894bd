package backup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/shardd/shardd/internal/meta"
)

// Reader is a backup in a directory whose manifest is sound, and whose files are all there.
type Reader struct {
	*Manifest
	files []*os.File
}

// Open opens a backup, and checks everything but the contents of the parts.
func Open(dir string) (*Reader, error) {
	m, err := readManifest(dir)
	if err != nil {
		return nil, err
	}
	r := &Reader{Manifest: m}
	for i, size := range m.Files {
		if err := r.open(dataPath(dir, i), size); err != nil {
			r.Close()
			return nil, err
		}
	}
	return r, nil
}

func (r *Reader) open(path string, size int64) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is missing, so the backup is not whole", path)
	}
	if err != nil {
		return err
	}
	r.files = append(r.files, file)
	switch info, err := file.Stat(); {
	case err != nil:
		return err
	case info.Size() < size:
		return fmt.Errorf("%s is cut short: it has %d bytes of %d", path, info.Size(), size)
	case info.Size() > size:
		return fmt.Errorf("%s is damaged: it has %d bytes, and %d were written", path, info.Size(), size)
	}
	return nil
}

// Close closes the data files.
func (r *Reader) Close() {
	for _, file := range r.files {
		file.Close()
	}
}

// blocks checks the blocks of all the parts, and passes each to take with its rows.
func (r *Reader) blocks(take func(block, meta.Rows) error) error {
	for index, part := range r.Parts {
		file := r.files[part.File]
		in := blockReader{in: io.NewSectionReader(file, part.Offset, part.Bytes), sum: checksum(r.seed(index)), limit: meta.MaxRowsBytes}
		for in.offset < part.Bytes {
			b := block{file: file, offset: part.Offset + in.offset, before: in.sum}
			rows, err := b.readFrom(&in)
			if errors.Is(err, io.ErrUnexpectedEOF) {
				err = errLength // The file has the right size.
			}
			if err != nil {
				return errDamaged(file.Name(), b.offset, err)
			}
			if err := take(b, rows); err != nil {
				return err
			}
		}
	}
	return nil
}
