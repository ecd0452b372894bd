package client

import (
	"fmt"
	"strings"

	"github.com/shardd/shardd/internal/meta"
)

// Range is the keys from Start up to, but without, End. An empty End is unbounded, so the zero Range holds every key;
// only a deletion refuses it.
type Range struct{ Start, End string }

// KeyMax sorts after every key. It is a bound, and too long to be a key itself.
var KeyMax = strings.Repeat("\xff", meta.MaxKeyBytes+1)

// Key is the range that holds k alone.
func Key(k string) Range { return Range(meta.Only(k)) }

// Prefix is the range of the keys that begin with p.
func Prefix(p string) Range { return Range(meta.Prefix(p)) }

// checkBounded refuses a range without an end, for a deletion. A prefix of 0xff bytes passes, since no key above it could
// serve as its end.
func (r Range) checkBounded() error {
	if r.End == "" && (r.Start == "" || r != Prefix(r.Start)) {
		return fmt.Errorf("%w: a deletion needs a range with an end; to go through the last key, say KeyMax", ErrInvalid)
	}
	return nil
}
