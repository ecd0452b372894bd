package meta

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"iter"
	"math"
	"time"
)

// MaxRowsBytes bounds a run of rows, which is cut at BatchBytes and may run over by its last.
const MaxRowsBytes = BatchBytes + MaxKeyBytes + MaxValueBytes + 1 + 8*binary.MaxVarintLen64

// Row is a key as it is backed up and loaded.
type Row struct {
	Key, Value []byte
	// Expires is 0 for a key that does not expire. TTL is the time to live that a renewal gives the key, or 0 if unknown.
	Expires Time
	TTL     time.Duration
	// Only a row from an etcd cluster has these. If its Revision is 0, so are the fields.
	Revision Revision
	EtcdFields
}

// Row is the version as it is backed up.
func (v KeyVersion) Row() Row {
	row := Row{Key: v.Key, Value: v.Value, Expires: v.Expires, TTL: v.TTL}
	if v.Puts != 0 {
		row.Revision, row.EtcdFields = v.Revision, v.EtcdFields
	}
	return row
}

// Transient reports whether the key goes by itself, when its time or its lease ends.
func (r Row) Transient() bool { return r.Expires != 0 || r.Lease != 0 }

// Rows is a run of rows in ascending key order, packed as api.Page describes. Pages, backups and loads all have this
// form, so a row is never decoded into a message of its own.
type Rows []byte

var errMalformedRows = errors.New("the rows are malformed, or their keys do not ascend")

// etcdRow begins a row that has a revision. Any other begins with the length of its key, which is not 0.
const etcdRow = 0

// Append adds a row.
func (rs Rows) Append(r Row) Rows {
	if r.Revision != 0 {
		rs = append(rs, etcdRow)
		for _, number := range [...]int64{int64(r.Revision), int64(r.Created), r.Puts, int64(r.Lease)} {
			rs = binary.AppendUvarint(rs, uint64(number))
		}
	}
	for _, number := range [...]int64{int64(len(r.Key)), int64(len(r.Value)), int64(r.Expires), r.TTL.Microseconds()} {
		rs = binary.AppendUvarint(rs, uint64(number))
	}
	return append(append(rs, r.Key...), r.Value...)
}

// First decodes the first row, which shares the run's bytes, and gives its size. The size is 0 if the run is empty or malformed.
func (rs Rows) First() (r Row, size int) {
	if len(rs) > 0 && rs[0] == etcdRow {
		return rs.firstFromEtcd()
	}
	var numbers [4]int64
	for i := range numbers {
		number, width := binary.Uvarint(rs[size:])
		if width <= 0 || number > math.MaxInt64/4 {
			return Row{}, 0
		}
		numbers[i] = int64(number)
		size += width
	}
	if numbers[0]+numbers[1] > int64(len(rs)-size) || numbers[3] > MaxTTL.Microseconds() {
		return Row{}, 0
	}
	value := size + int(numbers[0])
	end := value + int(numbers[1])
	return Row{Key: rs[size:value:value], Value: rs[value:end:end], Expires: Time(numbers[2]), TTL: microseconds(numbers[3])}, end
}

// firstFromEtcd is First for a run that begins with etcdRow.
func (rs Rows) firstFromEtcd() (r Row, size int) {
	var numbers [4]int64
	head := 1
	for i := range numbers {
		number, width := binary.Uvarint(rs[head:])
		if width <= 0 {
			return Row{}, 0
		}
		numbers[i] = int64(number)
		head += width
	}
	revision, fields := Revision(numbers[0]), EtcdFields{Created: Revision(numbers[1]), Puts: numbers[2], Lease: LeaseID(numbers[3])}
	if fields.Created <= 0 || fields.Created > revision || fields.Puts <= 0 || head == len(rs) || rs[head] == etcdRow {
		return Row{}, 0
	}
	if r, size = rs[head:].First(); size == 0 {
		return Row{}, 0
	}
	r.Revision, r.EtcdFields = revision, fields
	return r, head + size
}

// All yields each row with the offset of its end. It stops before one that is malformed.
func (rs Rows) All() iter.Seq2[Row, int] {
	return func(yield func(Row, int) bool) {
		for end := 0; ; {
			row, size := rs[end:].First()
			end += size
			if size == 0 || !yield(row, end) {
				return
			}
		}
	}
}

// Count is the number of rows.
func (rs Rows) Count() (count int64) {
	for range rs.All() {
		count++
	}
	return count
}

// Cut divides a run in two. The first part ends below the key before, unless that key is empty, or sooner once the part
// has MaxBatchCalls rows or about limit bytes.
func (rs Rows) Cut(before string, limit int) (first, rest Rows) {
	taken, count := 0, 0
	for row, end := range rs.All() {
		if taken >= limit || count == MaxBatchCalls || before != "" && string(row.Key) >= before {
			break
		}
		taken = end
		count++
	}
	return rs[:taken:taken], rs[taken:]
}

// Check refuses a run that is empty, or that a shard could not store.
func (rs Rows) Check() error {
	var previous []byte
	checked := 0
	for row, end := range rs.All() {
		if err := cmp.Or(CheckKey(len(row.Key)), CheckValue(len(row.Value))); err != nil {
			return err
		}
		if bytes.Compare(previous, row.Key) >= 0 {
			return errMalformedRows
		}
		previous = row.Key
		checked = end
	}
	if checked == 0 || checked < len(rs) {
		return errMalformedRows
	}
	return nil
}
