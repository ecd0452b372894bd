package meta

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/shardd/shardd/api"
)

// Link is stored with each version of a transaction that writes several keys, and names the transaction's next key.
// The last key links to the first, so the links make a ring. If a disaster destroys some of the writes and leaves others,
// then a surviving write links to a lost one. So unsafe recovery can find a torn transaction long after the transaction's
// locks and commit record have gone.
//
// Deleting an absent key stores no version, which would break the ring. So a link to a delete covers the keys after it
// too, through the next put or add.
//
// A link is a byte of flags, the attempt's tag if linkAttempt is set, and then one key, or the lowest and highest of several.
// A key is the length of the prefix that it shares with the version's own key, as a varint, the length of the rest, and
// the rest. Of a long rest only the beginning is kept, and the link then covers all keys that begin so.
type Link []byte

// AttemptTag is the first half of an attempt's id. It is 0 for a transaction that one shard ran alone.
type AttemptTag uint64

// TagOf gives an attempt's tag.
func TagOf(attempt *api.Attempt) AttemptTag { return AttemptTag(binary.BigEndian.Uint64(attempt.Id)) }

// The flags in a link's first byte.
const (
	linkAttempt = 1 << iota
	linkOtherwise
)

const (
	tagBytes     = 8
	maxRestBytes = 32
	// restIsCut is set in the length of a rest of which only the beginning is kept.
	restIsCut = 0x80
	// MaxLinkBytes is the longest that a link can be.
	MaxLinkBytes = 1 + tagBytes + 2*(binary.MaxVarintLen16+1+maxRestBytes)
)

// WithLinks is a whole transaction with the links of both its branches. It shares the transaction's items.
func WithLinks(t *api.Transaction) *api.Transaction {
	linked := Part(t, Range{})
	linked.ThenLinks, linked.OtherwiseLinks = Links(linked.Then), Links(linked.Otherwise)
	return linked
}

// linksFit reports whether a branch has no links, or one for each operation that leaves room for a tag.
func linksFit(links [][]byte, ops []*api.Write) bool {
	tooLong := func(link []byte) bool { return len(link) > MaxLinkBytes-tagBytes }
	return len(links) == 0 || len(links) == len(ops) && !slices.ContainsFunc(links, tooLong)
}

// written is a key that a branch may write.
type written struct {
	key []byte
	// op is the index of the key's first operation. certain says that its last write is no delete, so a version is always stored.
	op      int
	certain bool
}

// operation is a requested or a logged operation of a transaction. Both number their kinds alike.
type operation[Kind ~int32] interface {
	Keyed
	GetKind() Kind
}

// Links has the link of each written key at the place of its first operation. It is nil for fewer than two such keys.
func Links[Op operation[Kind], Kind ~int32](ops []Op) [][]byte {
	keys := writtenKeys(ops)
	count := len(keys)
	if count < 2 {
		return nil
	}
	all, arena := make([][]byte, len(ops)), make([]byte, 0, 16*count)
	// Going backwards, stop is the next certain key. Places from count on are those of a second lap.
	stop := 2 * count
	if first := slices.IndexFunc(keys, func(w written) bool { return w.certain }); first >= 0 {
		stop = count + first
	}
	for i, w := range slices.Backward(keys) {
		lowest, highest := ends(i+1, min(stop, i+count-1), count)
		start := len(arena)
		arena = appendLinkKey(append(arena, 0), w.key, keys[lowest].key)
		if highest != lowest {
			arena = appendLinkKey(arena, w.key, keys[highest].key)
		}
		all[w.op] = slices.Clip(arena[start:])
		if w.certain {
			stop = i
		}
	}
	return all
}

// ends gives the lowest and highest of the places from first through last, which go round after count.
func ends(first, last, count int) (lowest, highest int) {
	if first < count && last >= count {
		return 0, count - 1
	}
	return first % count, last % count
}

// writtenKeys lists the keys that a branch's sorted operations may write. It skips a single operation, which needs no link.
func writtenKeys[Op operation[Kind], Kind ~int32](ops []Op) []written {
	if len(ops) < 2 {
		return nil
	}
	keys := make([]written, 0, len(ops))
	first := 0
	for i, op := range ops {
		if !bytes.Equal(op.GetKey(), ops[first].GetKey()) {
			first = i
		}
		if api.Write_Kind(op.GetKind()) == api.Write_HOLD {
			continue
		}
		if len(keys) == 0 || keys[len(keys)-1].op != first {
			keys = append(keys, written{key: op.GetKey(), op: first})
		}
		keys[len(keys)-1].certain = api.Write_Kind(op.GetKind()) != api.Write_DELETE
	}
	return keys
}

// appendLinkKey encodes key, for a link that is stored under the key own.
func appendLinkKey(dst, own, key []byte) []byte {
	shared := 0
	for shared < min(len(own), len(key)) && own[shared] == key[shared] {
		shared++
	}
	dst = binary.AppendUvarint(dst, uint64(shared))
	rest := key[shared:]
	if len(rest) > maxRestBytes {
		return append(append(dst, maxRestBytes|restIsCut), rest[:maxRestBytes]...)
	}
	return append(append(dst, byte(len(rest))), rest...)
}

// Of is the link with an attempt's tag and branch added, as a two-phase commit stores it. One surviving version then proves
// that the attempt committed, at which revision and by which branch.
func (l Link) Of(attempt *api.Attempt, otherwise bool) Link {
	if len(l) == 0 || attempt == nil {
		return l
	}
	flags := byte(linkAttempt)
	if otherwise {
		flags |= linkOtherwise
	}
	return slices.Concat(Link{flags}, attempt.Id[:tagBytes], l[1:])
}

// Tie is a decoded Link.
type Tie struct {
	Attempt   AttemptTag
	Otherwise bool
	// Next holds the next key that the transaction writes. If Single is false, it may hold more of them.
	Next   Range
	Single bool
}

// Read decodes a link that is stored under the key own. It fails for a link that is empty or malformed.
func (l Link) Read(own []byte) (tie Tie, ok bool) {
	if len(l) == 0 || l[0]&linkAttempt != 0 && len(l) <= tagBytes {
		return tie, false
	}
	rest := l[1:]
	if l[0]&linkAttempt != 0 {
		tie.Attempt = AttemptTag(binary.BigEndian.Uint64(rest))
		tie.Otherwise = l[0]&linkOtherwise != 0
		rest = rest[tagBytes:]
	}
	tie.Next, rest, ok = cutLinkKey(rest, own)
	tie.Single = len(rest) == 0
	if !ok || tie.Single {
		return tie, ok
	}
	highest, rest, ok := cutLinkKey(rest, own)
	tie.Next = tie.Next.Hull(highest)
	return tie, ok && len(rest) == 0
}

// cutLinkKey is the reverse of appendLinkKey. It gives the keys that the first encoded key covers, and the bytes after it.
func cutLinkKey(encoded, own []byte) (keys Range, rest []byte, ok bool) {
	shared, size := binary.Uvarint(encoded)
	if size <= 0 || size == len(encoded) || shared > uint64(len(own)) {
		return keys, nil, false
	}
	length, rest := encoded[size], encoded[size+1:]
	kept := int(length &^ restIsCut)
	if kept > len(rest) {
		return keys, nil, false
	}
	key := string(own[:shared]) + string(rest[:kept])
	if length&restIsCut != 0 {
		return Prefix(key), rest[kept:], true
	}
	return Only(key), rest[kept:], true
}
