package backup

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"iter"
	"os"

	"github.com/shardd/shardd/internal/meta"
)

// Reader is a backup whose manifest is sound, and whose files are all there.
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

// Blocks yields a part's rows, a block at a time, each checked and the caller's to keep. An error comes last.
// Different parts may be read at once.
func (r *Reader) Blocks(index int) iter.Seq2[meta.Rows, error] {
	return func(yield func(meta.Rows, error) bool) {
		part := r.Parts[index]
		file := r.files[part.File]
		b := blockReader{in: io.NewSectionReader(file, part.Offset, part.Bytes), sum: r.seed(index)}
		for read := int64(0); read < part.Bytes; {
			rows, err := b.next()
			if err != nil {
				yield(nil, fmt.Errorf("%s is damaged in the block at byte %d: %w", file.Name(), part.Offset+read, err))
				return
			}
			read += headerBytes + int64(len(rows))
			if !yield(rows, nil) {
				return
			}
		}
	}
}

// blockReader reads the blocks of one part, and keeps their running checksum.
type blockReader struct {
	in  io.Reader
	sum uint32
}

var errLength = errors.New("its length is wrong")

func (b *blockReader) next() (meta.Rows, error) {
	header, err := b.read(headerBytes)
	if err != nil {
		return nil, err
	}
	body, err := b.read(binary.LittleEndian.Uint32(header))
	if err != nil {
		return nil, err
	}
	b.sum = crc32.Update(b.sum, castagnoli, body)
	if b.sum != binary.LittleEndian.Uint32(header[4:]) {
		return nil, errors.New("it does not match its checksum")
	}
	return body, meta.Rows(body).Check()
}

func (b *blockReader) read(size uint32) ([]byte, error) {
	if size > meta.MaxRowsBytes {
		return nil, errLength
	}
	buffer := make([]byte, size)
	_, err := io.ReadFull(b.in, buffer)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errLength
	}
	return buffer, err
}
