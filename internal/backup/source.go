package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Source is where a backup is read from: a directory or a file by its Name, or else a Stream, which Name then describes.
type Source struct {
	Name   string
	Stream io.Reader
}

// input is an open Source. It has either dir or stream.
type input struct {
	name   string
	dir    *Reader
	stream io.Reader
	// file has the stream's bytes, if they can be read again.
	file io.ReaderAt
	// owned is the files that close closes.
	owned []*os.File
}

func (s Source) open(ctx context.Context) (*input, error) {
	in := &input{name: cmp.Or(s.Name, "the stream")}
	stream := s.Stream
	if stream == nil {
		info, err := os.Stat(s.Name)
		if err != nil && IsURL(s.Name) {
			return nil, fmt.Errorf("%s is a URL; fetch the backup with another tool, and pipe it in", s.Name)
		}
		if err != nil || info.IsDir() {
			in.dir, err = Open(s.Name)
			return in, err
		}
		file, err := os.Open(s.Name)
		if err != nil {
			return nil, err
		}
		in.owned = append(in.owned, file)
		stream = file
	}
	if rest := restOfFile(stream); rest != nil {
		in.stream, in.file = rest, rest
	} else {
		in.stream = &pipe{ctx: ctx, in: stream}
	}
	return in, nil
}

// restOfFile returns what is left to read of a regular file, and nil for any other stream.
func restOfFile(stream io.Reader) *io.SectionReader {
	file, ok := stream.(*os.File)
	if !ok {
		return nil
	}
	info, statErr := file.Stat()
	offset, seekErr := file.Seek(0, io.SeekCurrent)
	if statErr != nil || seekErr != nil || !info.Mode().IsRegular() {
		return nil
	}
	return io.NewSectionReader(file, offset, info.Size()-offset)
}

// spool has a stream that can be read only once copied to a temporary file while it is read. The file has no name, so it
// goes with the process however that ends.
func (in *input) spool() error {
	if in.stream == nil || in.file != nil {
		return nil
	}
	file, err := os.CreateTemp("", "shardd-restore")
	if err != nil {
		return errSpool(err)
	}
	in.owned = append(in.owned, file)
	in.stream, in.file = io.TeeReader(in.stream, spoolWriter{file}), file
	return os.Remove(file.Name())
}

type spoolWriter struct{ file *os.File }

func (w spoolWriter) Write(data []byte) (int, error) {
	n, err := w.file.Write(data)
	if err != nil {
		return 0, errSpool(err)
	}
	return n, nil
}

func errSpool(cause error) error {
	return fmt.Errorf("%w: a stream is kept in a temporary file while it is checked, so set TMPDIR to a directory with room for it: %w",
		kv.ErrUnavailable, cause)
}

// read checks all the input's backups. It passes each block to take, and each manifest to done after its blocks.
func (in *input) read(take func(block, meta.Rows) error, done func(*Manifest) error) error {
	if in.dir != nil {
		if err := in.dir.blocks(take); err != nil {
			return err
		}
		return done(in.dir.Manifest)
	}
	streams := newStreamReader(in.name, in.stream, in.file)
	for {
		m, err := streams.next(take)
		switch {
		case errors.Is(err, errNoMore):
			return nil
		case errors.Is(err, errNoStream) && in.lastManifest() != nil:
			return fmt.Errorf("%s is damaged in its first line", in.name)
		case err != nil:
			return err
		}
		if err := done(m); err != nil {
			return err
		}
	}
}

// lastManifest returns the manifest of the input's last backup if that can be had without reading the rest, and otherwise nil.
func (in *input) lastManifest() *Manifest {
	if in.dir != nil {
		return in.dir.Manifest
	}
	if file, ok := in.file.(*io.SectionReader); ok {
		return lastManifest(file)
	}
	return nil
}

func (in *input) close() {
	if in.dir != nil {
		in.dir.Close()
	}
	for _, file := range in.owned {
		file.Close()
	}
}
