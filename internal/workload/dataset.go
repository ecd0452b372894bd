package workload

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// A key ends in a number of fixed width, so that keys sort as their numbers do.
	zeros   = "00000000"
	maxKeys = 99_999_999
	// minValueBytes leaves room for some random bytes before the checksum.
	minValueBytes = 2 * crc32.Size
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Dataset is the keys that a workload touches: Prefix, then a number below Keys in eight digits.
// A value is random bytes and a checksum that ties them to their key, so readers check it without shared state.
type Dataset struct {
	Prefix     string
	Keys       int
	ValueBytes int
}

// Standard is the dataset that published figures use: 200,000 keys of 16 bytes, with values of 128.
func Standard() Dataset { return Dataset{Prefix: "bench/k/", Keys: 200_000, ValueBytes: 128} }

// Key is the key with a given number.
func (d Dataset) Key(number int) string { return string(d.appendKey(make([]byte, 0, 32), number)) }

// isKey compares without allocating, since a scan does it for every row.
func (d Dataset) isKey(number int, key string) bool {
	return string(d.appendKey(make([]byte, 0, 32), number)) == key
}

func (d Dataset) appendKey(key []byte, number int) []byte {
	key = append(append(key, d.Prefix...), zeros...)
	for i := len(key) - 1; number > 0; i-- {
		key[i] += byte(number % 10)
		number /= 10
	}
	return key
}

// Boundaries are the keys that cut the dataset into equal parts.
func (d Dataset) Boundaries(parts int) []string {
	keys := make([]string, 0, parts)
	for part := 1; part < parts; part++ {
		keys = append(keys, d.Key(part*d.Keys/parts))
	}
	return keys
}

func (d Dataset) validate() error {
	if d.Keys < 1 || d.Keys > maxKeys {
		return fmt.Errorf("the number of keys is %d: it must be from 1 to %d", d.Keys, maxKeys)
	}
	if d.ValueBytes < minValueBytes {
		return fmt.Errorf("the value size is %d: it must be at least %d bytes, to hold a checksum", d.ValueBytes, minValueBytes)
	}
	if err := meta.CheckKey(len(d.Key(0))); err != nil {
		return err
	}
	return meta.CheckValue(d.ValueBytes)
}

// fill makes value a new value for the key with a given number.
func fill(value []byte, number int, random *rand.ChaCha8) {
	_, _ = random.Read(value[:len(value)-crc32.Size]) // never fails
	seal(value, number)
}

func seal(value []byte, number int) {
	body := value[:len(value)-crc32.Size]
	binary.LittleEndian.PutUint32(value[len(body):], checksum(number, body))
}

// Check refuses a value that no workload wrote to the key with a given number.
func (d Dataset) Check(number int, value []byte) error {
	if len(value) != d.ValueBytes {
		return fmt.Errorf("%w: %q has %d bytes, and %d were written", ErrWrongData, d.Key(number), len(value), d.ValueBytes)
	}
	body := value[:len(value)-crc32.Size]
	if binary.LittleEndian.Uint32(value[len(body):]) != checksum(number, body) {
		return fmt.Errorf("%w: %q has a value that was never written to it", ErrWrongData, d.Key(number))
	}
	return nil
}

// Verify checks that a store holds just the keys whose numbers are multiples of step, each with a value written to it.
func (d Dataset) Verify(ctx context.Context, store Store, step int) error {
	return d.scan(ctx, store, 0, d.Keys, step, func([]byte) {})
}

// scan names its end rather than a limit, since some stores walk a whole range whatever the limit.
func (d Dataset) scan(ctx context.Context, store Store, first, end, step int, visit func(value []byte)) error {
	next := first
	err := store.Scan(ctx, d.Key(first), d.Key(end), func(key string, value []byte) error {
		if !d.isKey(next, key) || next >= end {
			return fmt.Errorf("%w: a scan returned %q in place of %q", ErrWrongData, key, d.Key(next))
		}
		if err := d.Check(next, value); err != nil {
			return err
		}
		next += step
		visit(value)
		return nil
	})
	if err == nil && next < end {
		return fmt.Errorf("%w: a scan from %q ended before %q", ErrWrongData, d.Key(first), d.Key(next))
	}
	return err
}

func checksum(number int, body []byte) uint32 { return crc32.Update(uint32(number), castagnoli, body) }
