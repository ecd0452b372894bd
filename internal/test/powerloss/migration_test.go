package powerloss

import (
	"cmp"
	"encoding/binary"
	"flag"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/pebbledb"
)

var oldDirectories = flag.String("old", "../../../server/testdata/*/1/data", "a `pattern` for the directories in format 1 to migrate")

// migrationCuts is how many of a migration's writes to cut the power at.
const migrationCuts = 12

func TestAMigrationThatPowerCutsInterruptLosesNothing(t *testing.T) {
	directories, err := filepath.Glob(*oldDirectories)
	if err != nil || len(directories) == 0 {
		t.Fatalf("there is no directory %s: %v", *oldDirectories, err)
	}
	for _, directory := range directories {
		disk := vfs.NewCrashableMem()
		_, err := vfs.Clone(vfs.Default, disk, directory, "data", vfs.CloneSync)
		expect.NoError(t, err)
		root, err := disk.OpenDir("")
		expect.NoError(t, err)
		expect.NoError(t, root.Sync())
		want := readFormatOne(t, disk.CrashClone(vfs.CrashCloneCfg{}))

		writes := migrateAndCut(t, disk.CrashClone(vfs.CrashCloneCfg{}), func(int) {})
		var survivors []*vfs.MemFS
		migrateAndCut(t, disk, func(write int) {
			if write*migrationCuts >= (len(survivors)+1)*writes {
				survivors = append(survivors, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * (len(survivors) % 3), RNG: newRandom()}))
			}
		})
		for i, survivor := range append(survivors, disk) {
			if got := migrate(t, survivor); !slices.Equal(got, want) {
				t.Fatalf("%s, after cut %d of %d, holds\n%q, want\n%q", directory, i+1, len(survivors)+1, got, want)
			}
		}
	}
}

// migrateAndCut migrates a disk, and counts its writes. It calls cut before each, with that write's number.
func migrateAndCut(t *testing.T, disk vfs.FS, cut func(write int)) (writes int) {
	var mu sync.Mutex
	migrate(t, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			writes++
			cut(writes)
		}
		return nil
	})))
	return writes
}

func openEngine(t *testing.T, disk vfs.FS) store.Engine {
	engine, err := pebbledb.Open("data", pebbledb.Options{Memory: 1, FS: disk})
	expect.NoError(t, err)
	return engine
}

func describeLog(r store.Replica) string {
	return fmt.Sprintf("%v has applied %d, and its log is %v", r.Address, r.State.GetAppliedIndex(), r.Entries)
}

// readFormatOne describes each replica's log, and then its versions that can be read, from the engine's own keys.
func readFormatOne(t *testing.T, disk vfs.FS) (facts []string) {
	engine := openEngine(t, disk)
	st := store.New(engine, 1)
	defer st.Close()
	for r := range st.Replicas() {
		facts = append(facts, describeLog(r))
		if r.State == nil || r.Address.Shard == meta.SystemShard {
			continue
		}
		it := engine.NewIterator(store.Span{Start: []byte("u"), End: []byte("v")})
		keys, hidden := meta.DescriptorFrom(r.State.Shard).Range, ""
		var changes, present []string
		for ok := it.SeekGE([]byte("u")); ok; ok = it.Next() {
			name := it.Key()
			key := strings.ReplaceAll(string(name[1:len(name)-2-8]), "\x00\xff", "\x00")
			revision, deleted := int64(^binary.BigEndian.Uint64(name[len(name)-8:])), it.Value()[0] == 1
			value := it.Value()[1:]
			if it.Value()[0] == 2 {
				value = value[16:]
			}
			switch {
			case !keys.Contains(key) || key == hidden:
			case revision > r.State.GcThreshold:
				changes = append(changes, describe(key, value, revision, deleted))
			default:
				hidden = key
				if !deleted {
					present = append(present, describe(key, value, revision, false))
				}
			}
		}
		it.Close()
		slices.Sort(changes)
		facts = slices.Concat(facts, present, changes)
	}
	return facts
}

func describe(key string, value []byte, revision int64, deleted bool) string {
	return fmt.Sprintf("%q=%.40q (%d bytes) at %d, deleted: %v", key, value, len(value), revision, deleted)
}

// migrate opens and settles each replica, with a sync after every step, and then describes it as readFormatOne does.
func migrate(t *testing.T, disk vfs.FS) (facts []string) {
	st := store.New(openEngine(t, disk), 1)
	defer st.Close()
	st.DropOrphans()
	for _, r := range slices.Collect(st.Replicas()) {
		if r.State == nil {
			continue
		}
		m := shard.Open(st, r.Address.Replica, r.State)
		steps := int(max(r.State.Versions/4, 1))
		for st.Sync(); m.State().NeedsUpkeep(true); st.Sync() {
			m.Upkeep(steps)
		}
	}
	for r := range st.Replicas() {
		facts = append(facts, describeLog(r))
		if r.State != nil && r.Address.Shard != meta.SystemShard {
			facts = append(facts, readReplica(st, r)...)
		}
	}
	return facts
}

// readReplica describes a replica's keys at its GC threshold, and the changes since.
func readReplica(st *store.Store, r store.Replica) (facts []string) {
	data := st.OpenReplicaData(r.Address, r.State, &store.Usage{})
	defer data.ReleaseFiles()
	keys, threshold := meta.DescriptorFrom(r.State.Shard).Range, meta.Revision(r.State.GcThreshold)
	for v := range data.Scan(&keys, threshold, false) {
		if !v.Deleted {
			facts = append(facts, describe(string(v.Key), v.Value, int64(v.Revision), false))
		}
	}
	var changes []store.Change
	search := store.ChangeSearch{Ranges: []meta.Range{keys}, After: threshold, Through: meta.Newest}
	data.Changes(search, math.MaxInt, func(c store.Change) { changes = append(changes, c) })
	slices.SortFunc(changes, func(a, b store.Change) int { return cmp.Compare(a.Revision, b.Revision) })
	present := len(facts)
	data.ReadChanges(changes, func(_ int, v store.Version) {
		facts = append(facts, describe(string(v.Key), v.Value, int64(v.Revision), v.Deleted))
	})
	slices.Sort(facts[present:])
	return facts
}
