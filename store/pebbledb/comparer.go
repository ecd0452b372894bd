package pebbledb

import (
	"bytes"

	"github.com/cockroachdb/pebble/v2"

	"github.com/shardd/shardd/store"
)

// comparer orders keys bytewise and groups the versions of a key. No version's prefix begins another, so the two agree.
// Splitting needs a key's first byte, which rules out Pebble's synthetic prefixes.
var comparer = &pebble.Comparer{
	Name:                 "shardd.versions.v1",
	Compare:              bytes.Compare,
	Equal:                bytes.Equal,
	ComparePointSuffixes: bytes.Compare,
	CompareRangeSuffixes: bytes.Compare,
	AbbreviatedKey:       pebble.DefaultComparer.AbbreviatedKey,
	FormatKey:            pebble.DefaultComparer.FormatKey,
	Split:                store.PrefixLength,
	Separator:            separator,
	Successor:            successor,
	ImmediateSuccessor:   immediateSuccessor,
}

// separator appends a short key between a and b. It shortens only within the prefix, because a key with part of a revision
// would split in the wrong place.
func separator(dst, a, b []byte) []byte {
	return atLeast(a, pebble.DefaultComparer.Separator(dst, prefixOf(a), prefixOf(b)), len(dst))
}

func successor(dst, a []byte) []byte {
	return atLeast(a, pebble.DefaultComparer.Successor(dst, prefixOf(a)), len(dst))
}

// atLeast replaces the key at dst[start:] with floor, if the key is lower.
func atLeast(floor, dst []byte, start int) []byte {
	if bytes.Compare(dst[start:], floor) < 0 {
		return append(dst[:start], floor...)
	}
	return dst
}

// immediateSuccessor is where Pebble seeks to skip a prefix, so it must lie above all of the prefix's versions.
func immediateSuccessor(dst, prefix []byte) []byte {
	var revision [8]byte
	start, end := len(dst), len(dst)+len(prefix)
	dst = append(append(dst, prefix...), revision[:]...)
	if store.PrefixLength(dst[start:]) != len(prefix) {
		return dst[:end+1] // It can have no versions.
	}
	dst[end-1]++
	return dst[:end]
}

func prefixOf(key []byte) []byte { return key[:store.PrefixLength(key)] }
