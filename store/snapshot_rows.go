package store

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// A row is a version as snapshots and checksums carry it. It is part of the protocol, and owes nothing to the layout in
// mvcc_encoding.go, so nodes that store versions differently can still exchange and compare them.
// wire.SnapshotChunk defines it.

// The flags in a row's first byte.
const (
	rowDeleted = 1 << iota
	rowExpires
	rowExtra
	rowLinked
	rowPlaced
	rowCounted
	rowLeased
)

var errMalformedRow = errors.New("a chunk holds a malformed row")

// appendRowHead adds all of a version's row but the value, which comes last.
func appendRowHead(dst []byte, v Version) []byte {
	var flags byte
	switch {
	case v.Deleted:
		flags = rowDeleted
	case v.Extra != 0:
		flags = rowExpires | rowExtra
	case v.Expires != 0:
		flags = rowExpires
	}
	if len(v.Link) > 0 {
		flags |= rowLinked
	}
	if v.Place != 0 {
		flags |= rowPlaced
	}
	if v.counted() {
		flags |= rowCounted
	}
	if v.Lease != 0 {
		flags |= rowLeased
	}
	dst = append(dst, flags)
	dst = binary.AppendUvarint(dst, uint64(len(v.Key)))
	dst = binary.AppendUvarint(dst, uint64(len(v.Value)))
	dst = binary.BigEndian.AppendUint64(dst, uint64(v.Revision))
	if flags&rowExpires != 0 {
		dst = binary.BigEndian.AppendUint64(dst, uint64(v.Expires))
		dst = binary.BigEndian.AppendUint64(dst, uint64(v.TTL.Microseconds()))
	}
	if flags&rowExtra != 0 {
		dst = binary.BigEndian.AppendUint64(dst, uint64(v.Extra.Microseconds()))
	}
	if flags&rowPlaced != 0 {
		dst = binary.AppendUvarint(dst, uint64(v.Place))
	}
	if flags&rowCounted != 0 {
		dst = binary.BigEndian.AppendUint64(dst, uint64(v.Created))
		dst = binary.AppendUvarint(dst, uint64(v.Puts))
	}
	if flags&rowLeased != 0 {
		dst = binary.BigEndian.AppendUint64(dst, uint64(v.Lease))
	}
	if flags&rowLinked != 0 {
		dst = append(binary.AppendUvarint(dst, uint64(len(v.Link))), v.Link...)
	}
	return append(dst, v.Key...)
}

// cutRow takes the first of some rows. The version shares their memory.
func cutRow(rows []byte) (v Version, rest []byte, err error) {
	in := rowReader{rest: rows}
	flags := in.bytes(1)
	keyBytes, valueBytes := in.length(), in.length()
	v.Revision = meta.Revision(in.number())
	if in.failed {
		return v, nil, errMalformedRow
	}
	switch flags[0] &^ (rowLinked | rowPlaced | rowCounted | rowLeased) {
	case 0:
	case rowDeleted:
		v.Deleted = true
	case rowExpires, rowExpires | rowExtra:
		v.Expires = meta.Time(in.number())
		v.TTL = time.Duration(in.number()) * time.Microsecond
		if flags[0]&rowExtra != 0 {
			v.Extra = time.Duration(in.number()) * time.Microsecond
		}
	default:
		return v, nil, errors.New("a chunk holds a row of a kind that this release does not know")
	}
	if flags[0]&rowPlaced != 0 {
		v.Place = meta.Place(in.length())
	}
	if flags[0]&rowCounted != 0 {
		v.Created, v.Puts = meta.Revision(in.number()), int64(in.length())
	}
	if flags[0]&rowLeased != 0 {
		v.Lease = meta.LeaseID(in.number())
	}
	if flags[0]&rowLinked != 0 {
		v.Link = in.bytes(in.length())
	}
	v.Key = in.bytes(keyBytes)
	v.Value = in.bytes(valueBytes)
	if in.failed || len(v.Link) > meta.MaxLinkBytes || v.Deleted && v.EtcdFields != (meta.EtcdFields{}) {
		return v, nil, errMalformedRow
	}
	return v, in.rest, nil
}

// rowReader takes fields off the front of some rows. Past their end it gives zeros, and has failed.
type rowReader struct {
	rest   []byte
	failed bool
}

func (r *rowReader) bytes(count uint64) []byte {
	if count > uint64(len(r.rest)) {
		r.failed = true
		return nil
	}
	taken := r.rest[:count]
	r.rest = r.rest[count:]
	return taken
}

func (r *rowReader) length() uint64 {
	length, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.failed = true
		return 0
	}
	r.rest = r.rest[size:]
	return length
}

func (r *rowReader) number() uint64 {
	if taken := r.bytes(8); taken != nil {
		return binary.BigEndian.Uint64(taken)
	}
	return 0
}
