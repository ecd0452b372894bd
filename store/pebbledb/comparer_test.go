package pebbledb

import (
	"bytes"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"pgregory.net/rapid"

	"github.com/shardd/shardd/store"
)

// Pebble's check also cuts the leading bytes off each prefix, for a feature that is not used here, and no version's key
// splits without its first byte. So it is given no revisions, and TestComparerKeepsPrefixesInOrder covers those.
func TestComparerPassesPebblesCheck(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		if err := pebble.CheckComparer(comparer, rapid.SliceOfN(spanBounds, 1, 6).Draw(t, "prefixes"), nil); err != nil {
			t.Fatal(err)
		}
	})
}

func TestComparerKeepsPrefixesInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			span := drawSpan(t, seekKeys)
			a, b := span.Start, span.End
			between, above := separator([]byte("x"), a, b)[1:], successor([]byte("x"), a)[1:]
			if !contains(span, between) {
				t.Fatalf("%q does not separate %q from %q", between, a, b)
			}
			for _, higher := range [][]byte{b, between, above} {
				if bytes.Compare(a, higher) > 0 || bytes.Compare(prefixOf(a), prefixOf(higher)) > 0 {
					t.Fatalf("%q and %q, or their prefixes, are out of order", a, higher)
				}
			}
			next := immediateSuccessor([]byte("x"), prefixOf(a))[1:]
			samePrefix := bytes.Equal(prefixOf(a), prefixOf(b))
			if store.PrefixLength(next) != len(next) || bytes.Compare(next, a) <= 0 || samePrefix != (bytes.Compare(b, next) < 0) {
				t.Fatalf("skipping the prefix of %q seeks %q, which is wrong for %q", a, next, b)
			}
		}
	})
}
