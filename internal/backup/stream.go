package backup

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// A stream is a first line and one series of blocks. A block's body is a kind and then a Zstandard frame. The blocks of rows
// come in any order, so that shards are read side by side. The manifest comes last, so that a stream which is cut anywhere lacks it.
// After that comes the length of the manifest's block, by which it is found from the end of a file.

const (
	kindRows     = 'r'
	kindManifest = 'm'
	footerBytes  = 4
	// maxStreamBlock bounds a block's body, and maxManifestBytes what that may expand to. Only a manifest comes near either.
	maxStreamBlock   = 64 << 20
	maxManifestBytes = 256 << 20
	// streamPrefix and a format's number are the first line. All later formats must keep that.
	streamPrefix = "shardd backup stream, format "
)

var (
	firstLine    = fmt.Appendf(nil, "%s%d\n", streamPrefix, format)
	anyFirstLine = regexp.MustCompile("^" + streamPrefix + `(\d+)`)
)

// The options are constants, so neither of these can fail.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(backupReaders),
			zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxManifestBytes))
		return d
	})
)

func compress(kind byte, content []byte) []byte { return encoder().EncodeAll(content, []byte{kind}) }

func decompress(body []byte) ([]byte, error) { return decoder().DecodeAll(body[1:], nil) }

// streamWriter makes a backup as a stream. Its methods are those of a Writer, but all its parts share the one output.
type streamWriter struct {
	mu    sync.Mutex
	out   io.Writer
	sum   checksum
	begun bool
}

func (w *streamWriter) AddFile() error { return nil }

func (w *streamWriter) Part(m *Manifest, index, _ int) (add func(meta.Rows) error) {
	part := &m.Parts[index]
	return func(rows meta.Rows) error {
		if len(rows) == 0 {
			return nil
		}
		body := compress(kindRows, rows)
		part.count(rows)
		part.Bytes += int64(headerBytes + len(body))
		return w.write(body, nil)
	}
}

func (w *streamWriter) Commit(m *Manifest) error {
	encoded, err := m.encode()
	if err != nil {
		return err
	}
	body := compress(kindManifest, encoded)
	if len(body) > maxStreamBlock || len(encoded) > maxManifestBytes {
		return errors.New("the list of shards is too long for a stream; back up to a directory")
	}
	return w.write(body, binary.LittleEndian.AppendUint32(nil, uint32(len(body))))
}

// write writes one block. The first line waits for the first block, so that a backup which is refused writes nothing.
func (w *streamWriter) write(body, footer []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var line []byte
	if !w.begun {
		line = firstLine
	}
	w.begun = true
	_, err := w.out.Write(slices.Concat(line, w.sum.header(body), body, footer))
	return err
}

// streamReader reads one stream, or several that follow each other.
type streamReader struct {
	name string
	// file is where the bytes that have been read can be read again, if anywhere.
	file io.ReaderAt
	in   blockReader
}

func newStreamReader(name string, in io.Reader, file io.ReaderAt) *streamReader {
	return &streamReader{name: name, file: file, in: blockReader{in: in, limit: maxStreamBlock}}
}

// next checks the next stream, passes each of its blocks to take, and returns its manifest. If the input has ended after a
// whole stream, the error is errNoMore.
func (r *streamReader) next(take func(block, meta.Rows) error) (*Manifest, error) {
	if err := r.readFirstLine(); err != nil {
		return nil, err
	}
	r.in.sum = 0
	for {
		b := block{file: r.file, offset: r.in.offset, before: r.in.sum, streamed: true}
		body, err := r.in.next()
		if err != nil {
			return nil, r.explain(b.offset, err)
		}
		if body[0] == kindManifest {
			return r.finish(b.offset, body)
		}
		b.after = r.in.sum
		rows, err := b.decode(body)
		if err != nil {
			return nil, errDamaged(r.name, b.offset, err)
		}
		if err := take(b, rows); err != nil {
			return nil, err
		}
	}
}

func (r *streamReader) readFirstLine() error {
	start := r.in.offset
	line, err := io.ReadAll(io.LimitReader(r.in.in, int64(len(firstLine))))
	r.in.offset += int64(len(line))
	switch {
	case err != nil:
		return r.explain(start, err)
	case bytes.Equal(firstLine, line):
		return nil
	case len(line) == 0 && start > 0:
		return errNoMore
	case len(line) == 0:
		return fmt.Errorf("%s is empty, so whatever was to write a backup to it has failed", r.name)
	case bytes.HasPrefix(firstLine, line):
		return r.explain(start, io.ErrUnexpectedEOF)
	}
	if match := anyFirstLine.FindSubmatch(line); match != nil {
		if found, _ := strconv.Atoi(string(match[1])); found > format {
			return errNewer(r.name, found)
		}
	}
	if start > 0 {
		return fmt.Errorf("%s is damaged: the backup ends at byte %d, and what follows is not another", r.name, start)
	}
	return fmt.Errorf("%s %w", r.name, errNoStream)
}

var (
	errNoMore   = errors.New("no stream follows")
	errNoStream = errors.New("does not begin as a backup does; if it is encrypted or was compressed again, undo that in a pipe, " +
		"and for the output of scan --json use shardctl import")
)

// explain words a failure to read the block at an offset.
func (r *streamReader) explain(offset int64, err error) error {
	switch {
	case errors.Is(err, kv.ErrUnavailable):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%s is cut short: it ends at byte %d, before the backup does", r.name, r.in.offset)
	case errors.Is(err, errLength), errors.Is(err, errChecksum):
		return errDamaged(r.name, offset, err)
	default:
		return fmt.Errorf("cannot read %s: %w", r.name, err)
	}
}

// finish reads what follows the manifest's block, and decodes the manifest.
func (r *streamReader) finish(offset int64, body []byte) (*Manifest, error) {
	footer, err := r.in.read(footerBytes)
	if err != nil {
		return nil, r.explain(offset, err)
	}
	if int(binary.LittleEndian.Uint32(footer)) != len(body) {
		return nil, errDamaged(r.name, offset, errLength)
	}
	encoded, err := decompress(body)
	if err != nil {
		return nil, errDamaged(r.name, offset, err)
	}
	return decodeManifest(r.name, encoded)
}

// lastManifest reads only the manifest at the end of a file. It returns nil if there is no sound one.
func lastManifest(file *io.SectionReader) *Manifest {
	footer := make([]byte, footerBytes)
	if _, err := file.ReadAt(footer, file.Size()-footerBytes); err != nil {
		return nil
	}
	length := binary.LittleEndian.Uint32(footer)
	start := file.Size() - footerBytes - int64(length)
	if start < 0 {
		return nil
	}
	r := newStreamReader("", io.NewSectionReader(file, start, math.MaxInt64), nil)
	body, err := r.in.read(length)
	if err != nil {
		return nil
	}
	m, _ := r.finish(start, body)
	return m
}
