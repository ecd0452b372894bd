package store

import (
	"bytes"
	"cmp"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

func FuzzVersionsParseBack(f *testing.F) {
	f.Add([]byte("a"), []byte("v"), int64(1), int64(0), int64(0), false)
	f.Add([]byte("\x00\x01\x00\xff"), []byte{kindDeleted}, int64(meta.Newest), int64(5), int64(9), false)
	f.Add([]byte("\x00"), []byte{}, int64(0xfffe), int64(0), int64(0), true)
	f.Fuzz(func(t *testing.T, key, value []byte, revision, expires, ttl int64, deleted bool) {
		want := Version{Key: key, Revision: meta.Revision(revision), Deleted: deleted}
		if !deleted {
			want.Value, want.Expires = value, meta.Time(expires)
		}
		if want.Expires != 0 {
			want.TTL = time.Duration(ttl).Truncate(time.Microsecond)
			want.Extra = time.Duration(revision%3-1) * time.Second
		}
		stored, keyBytes := keySpace(userTag).appendVersion(nil, want)
		prefix, at := parseVersionKey(stored[:keyBytes])
		if PrefixLength(stored[:keyBytes]) != len(prefix) || PrefixLength(prefix) != len(prefix) || userKeyLength(prefix) != len(key) {
			t.Fatalf("%q is stored as %q, which splits wrongly", key, stored[:keyBytes])
		}
		for _, got := range []Version{parseVersion(appendUserKey(nil, prefix), at, stored[keyBytes:]), parseBody(key, appendBody(nil, onlySlot, want))} {
			if !bytes.Equal(got.Key, want.Key) || !bytes.Equal(got.Value, want.Value) ||
				got.Revision != want.Revision || got.Expires != want.Expires || got.TTL != want.TTL || got.Extra != want.Extra || got.Deleted != want.Deleted {
				t.Fatalf("%+v came back as %+v", want, got)
			}
		}
	})
}

func FuzzVersionsKeepTheirOrder(f *testing.F) {
	f.Add([]byte("a"), []byte("a\x00"), uint64(1), uint64(2))
	f.Add([]byte("a"), []byte("a"), uint64(1), uint64(1<<40))
	f.Fuzz(func(t *testing.T, a, b []byte, revisionA, revisionB uint64) {
		stored := func(key []byte, revision uint64) []byte {
			return appendRevision(keySpace(userTag).appendPrefix(nil, key), meta.Revision(revision>>1))
		}
		if bytes.Compare(stored(a, revisionA), stored(b, revisionB)) != cmp.Or(bytes.Compare(a, b), cmp.Compare(revisionB>>1, revisionA>>1)) {
			t.Fatal("the stored keys are in another order")
		}
	})
}

func FuzzRecordNamesParseBack(f *testing.F) {
	f.Add(uint64(2), uint64(1<<32|1), int64(5), int64(4), "k\x00\x01eightmore")
	f.Fuzz(func(t *testing.T, shard, replica uint64, expires, revision int64, key string) {
		owner := Address{Shard: meta.ShardID(shard), Replica: meta.ReplicaID(replica)}
		name := Expiry{Time: meta.Time(expires), Revision: meta.Revision(revision), Key: key}.name()
		stored := owner.recordKey([]byte(name))
		got, tag, rest := parseReplicaKey(stored)
		if _, versioned := RevisionOf(stored); got != owner || string(tag)+string(rest) != name || versioned {
			t.Fatalf("%q of %v came back as %c%q of %v", name, owner, tag, rest, got)
		}
		if got := parseTombstoneKey(tombstoneKey(owner.Shard)); got != owner.Shard {
			t.Fatalf("the tombstone of %d came back as that of %d", shard, got)
		}
	})
}
