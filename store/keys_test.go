package store

import (
	"bytes"
	"cmp"
	"testing"

	"github.com/shardd/shardd/internal/meta"
)

// awkwardKeys is every key of up to three bytes over those that the encoding gives a meaning to.
func awkwardKeys() []string {
	keys := []string{""}
	for i := 0; len(keys[i]) < 3; i++ {
		for _, b := range []string{"\x00", "\x01", "a", "\xff"} {
			keys = append(keys, keys[i]+b)
		}
	}
	return keys[1:]
}

// Inverted, the second revision ends like a key's prefix.
var awkwardRevisions = []meta.Revision{1, 0xfffe, 1 << 50, meta.Newest}

func versionKey(key string, revision meta.Revision) []byte {
	return appendRevision(keySpace(userTag).appendPrefix(nil, []byte(key)), revision)
}

func TestVersionsSortByKeyAndThenNewestFirst(t *testing.T) {
	keys := awkwardKeys()
	for _, a := range keys {
		for _, b := range keys {
			for _, x := range awkwardRevisions {
				for _, y := range awkwardRevisions {
					if got, want := bytes.Compare(versionKey(a, x), versionKey(b, y)), cmp.Or(cmp.Compare(a, b), cmp.Compare(y, x)); got != want {
						t.Fatalf("%q at %d and %q at %d compare as %d, want %d", a, x, b, y, got, want)
					}
				}
			}
		}
	}
}

func TestStoredKeysParseBack(t *testing.T) {
	for _, key := range awkwardKeys() {
		for _, revision := range awkwardRevisions {
			stored := versionKey(key, revision)
			prefix, parsed := parseVersionKey(stored)
			if got := appendUserKey(nil, prefix); string(got) != key || parsed != revision || userKeyLength(prefix) != len(key) {
				t.Errorf("%q at %d came back as %q at %d, of length %d", key, revision, got, parsed, userKeyLength(prefix))
			}
			if PrefixLength(stored) != len(prefix) || PrefixLength(prefix) != len(prefix) {
				t.Errorf("the prefix of %q is not found to be %q", stored, prefix)
			}
		}
	}
}

func TestASpanHoldsJustTheVersionsOfItsRange(t *testing.T) {
	keys := awkwardKeys()
	for _, bound := range keys {
		for _, r := range []meta.Range{{Start: bound}, {End: bound}} {
			users, system := spaceOf(meta.FirstShard).span(r), spaceOf(meta.SystemShard).span(r)
			for _, key := range keys {
				for _, revision := range awkwardRevisions {
					if stored := versionKey(key, revision); users.contains(stored) != r.Contains(key) || system.contains(stored) {
						t.Fatalf("%q at %d is on the wrong side of %v", key, revision, r)
					}
				}
			}
		}
	}
}

func TestReplicasKeepTheirRecordsApart(t *testing.T) {
	owners := []Address{{2, 0xff}, {2, 0x100}, {3, 0xff}, {0x100, 0xff}}
	for _, owner := range owners {
		for _, key := range [][]byte{owner.key(hardStateTag), owner.key(stateTag), owner.sessionKey(meta.SessionID{0xff}), owner.logKey(1 << 63)} {
			if parsed, _, _ := parseReplicaKey(key); parsed != owner || !Records().contains(key) || PrefixLength(key) != len(key) {
				t.Errorf("%q is not taken for a record of %v", key, owner)
			}
			for _, other := range owners {
				if other.span(hardStateTag, logTag).contains(key) != (other == owner) {
					t.Errorf("%q of %v is on the wrong side of the records of %v", key, owner, other)
				}
			}
		}
	}
}
