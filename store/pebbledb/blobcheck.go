package pebbledb

import (
	"encoding/binary"
	"slices"

	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
)

// A blob file is blocks of large values, an index block and a footer. Pebble has no call that checks one.

const (
	// The footer begins with a checksum of the rest (4 bytes), and the index's offset (8) and length (8).
	blobFooterBytes = 38
	// The index is a count (4 bytes) and two columns. The second has the offset of each block, and of the end of the last.
	blobIndexHeaderBytes, blobOffsetsColumn = 4, 1
)

// checkBlobFile verifies the checksums of a whole blob file.
func checkBlobFile(name string, data []byte) error {
	index, err := blobIndex(name, data[max(0, len(data)-blobFooterBytes):])
	if err != nil {
		return err
	}
	if err := checkBlocks(name, data, index); err != nil {
		return err
	}
	// The index is never compressed. It is copied, since its columns must be aligned.
	var columns colblk.BlockDecoder
	columns.Init(slices.Clone(data[index.Offset:][:index.Length]), blobIndexHeaderBytes)
	offsets := colblk.DecodeColumn(&columns, blobOffsetsColumn, columns.Rows()+1, colblk.DataTypeUint, colblk.DecodeUnsafeUints)
	blocks := make([]block.Handle, columns.Rows())
	for i := range blocks {
		blocks[i] = block.Handle{Offset: offsets.At(i), Length: offsets.At(i+1) - offsets.At(i) - block.TrailerLen}
	}
	return checkBlocks(name, data, blocks...)
}

// blobIndex verifies a blob file's footer, and returns the place of the index block.
func blobIndex(name string, footer []byte) (block.Handle, error) {
	if len(footer) < blobFooterBytes || binary.LittleEndian.Uint32(footer) != pebbleChecksum(footer[4:]) {
		return block.Handle{}, damaged(name, "fails its checksum in the footer")
	}
	return block.Handle{Offset: binary.LittleEndian.Uint64(footer[4:]), Length: binary.LittleEndian.Uint64(footer[12:])}, nil
}
