package backup

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"

	"github.com/shardd/shardd/internal/meta"
)

// headerBytes is a block's length and checksum, both little-endian.
const headerBytes = 8

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum is that of a series of blocks so far. Each block's continues from the last, so no block passes in another place.
type checksum uint32

func (c *checksum) add(body []byte) { *c = checksum(crc32.Update(uint32(*c), castagnoli, body)) }

// header adds a block to the series, and returns what goes before its body.
func (c *checksum) header(body []byte) []byte {
	c.add(body)
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), uint32(*c))
}

var (
	errLength   = errors.New("its length is wrong")
	errChecksum = errors.New("it does not match its checksum")
)

func errDamaged(name string, offset int64, cause error) error {
	return fmt.Errorf("%s is damaged in the block at byte %d: %w", name, offset, cause)
}

// blockReader reads a series of blocks, and checks each.
type blockReader struct {
	in  io.Reader
	sum checksum
	// limit is the longest that a body can be, and offset counts the bytes read.
	limit  uint32
	offset int64
}

// next returns the next block's body. If the input ends before that does, the error is io.ErrUnexpectedEOF.
func (r *blockReader) next() ([]byte, error) {
	header, err := r.read(headerBytes)
	if err != nil {
		return nil, err
	}
	body, err := r.read(binary.LittleEndian.Uint32(header))
	if err != nil {
		return nil, err
	}
	r.sum.add(body)
	if uint32(r.sum) != binary.LittleEndian.Uint32(header[4:]) {
		return nil, errChecksum
	}
	return body, nil
}

func (r *blockReader) read(size uint32) ([]byte, error) {
	if size == 0 || size > r.limit {
		return nil, errLength
	}
	buffer := make([]byte, size)
	n, err := io.ReadFull(r.in, buffer)
	r.offset += int64(n)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return buffer, err
}

// block is where a block of rows is stored, so that a restore can read it again once the whole backup has been checked.
type block struct {
	file   io.ReaderAt
	offset int64
	// before and after are the checksums of its series without it and with it.
	before, after checksum
	// streamed says that its body is in the form of a stream's.
	streamed bool
}

// readFrom reads the block from a reader that has reached it.
func (b *block) readFrom(in *blockReader) (meta.Rows, error) {
	body, err := in.next()
	if err != nil {
		return nil, err
	}
	b.after = in.sum
	return b.decode(body)
}

func (b *block) decode(body []byte) (rows meta.Rows, err error) {
	if b.streamed {
		body, err = decompress(body)
	}
	if err != nil {
		return nil, err
	}
	return body, meta.Rows(body).Check()
}

// reread returns the block's rows, provided that they are still those that were checked.
func (b block) reread() (meta.Rows, error) {
	checked := b.after
	rows, err := b.readFrom(&blockReader{in: io.NewSectionReader(b.file, b.offset, math.MaxInt64), sum: b.before, limit: maxStreamBlock})
	if err == nil && b.after != checked {
		return nil, errChecksum
	}
	return rows, err
}
