package store_test

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

// part is one replica of a world, and its own applied state.
type part struct {
	*store.ReplicaData
	world *world
	keys  meta.Range
	usage store.Usage
}

func (p *part) Proto() *wire.ReplicaState {
	w := p.world
	state := &wire.ReplicaState{
		Shard: meta.Descriptor{Range: p.keys}.Proto(), Revision: int64(w.revision), GcThreshold: int64(w.threshold),
		Periods: []*wire.Period{{Last: int64(w.revision)}},
	}
	p.usage.Store(state)
	return state
}

// world is replicas that cover all keys, beside a plain list of all that was written to them.
type world struct {
	*testing.T
	random *rand.Rand
	engine *memdb.Engine
	store  *store.Store
	parts  []*part
	lastID meta.ShardID
	keys   []string
	// etcd says that versions have the fields of an etcd cluster.
	etcd bool

	written             model
	renewed             map[string]meta.Revision
	revision, threshold meta.Revision
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{T: t, random: rand.New(rand.NewPCG(seed, 1)), engine: memdb.New(), keys: slices.Clone(keys), renewed: map[string]meta.Revision{}}
	for i := range []int{0, 5, 60}[seed%3] {
		w.keys = append(w.keys, fmt.Sprintf("c%0*d", 1+i%5*40, i))
	}
	slices.Sort(w.keys)
	w.store, w.lastID = store.New(w.engine, 1), meta.FirstShard
	w.parts, w.etcd = []*part{{world: w}}, seed%5 >= 2
	if seed%2 == 1 {
		w.beginInFormatOne()
	}
	w.open(w.parts[0], owner)
	return w
}

// beginInFormatOne gives each version a slot of its own and no entry, as format 1 stored them, and migrates the replica.
func (w *world) beginInFormatOne() {
	for range 100 {
		w.revision += 1 << w.random.IntN(21)
		v := store.Version{Key: []byte(w.key()), Revision: w.revision, Deleted: w.random.IntN(3) == 0}
		if !v.Deleted {
			v.Value = bytes.Repeat([]byte{byte(w.revision)}, 1<<w.random.IntN(12))
		}
		w.written = append(w.written, v)
	}
	w.raiseThreshold()
	size, journal := w.written.size(), w.store.NewJournal()
	state := &wire.ReplicaState{
		Shard: meta.Descriptor{}.Proto(), Revision: int64(w.revision), GcThreshold: int64(w.threshold), Bytes: size.Bytes, Versions: size.Versions,
	}
	journal.PutFounding(owner, state, w.written...)
	journal.Take().Commit(true)
	w.parts[0].usage = store.UsageFrom(w.store.Migrate(owner, state))
}

func (w *world) open(p *part, address store.Address) {
	p.ReplicaData = w.store.OpenReplicaData(address, p, &p.usage)
}

func (w *world) key() string     { return w.keys[w.random.IntN(len(w.keys))] }
func (w *world) somePart() *part { return w.parts[w.random.IntN(len(w.parts))] }

func (w *world) lease() meta.LeaseID { return []meta.LeaseID{0, 1, 2, -1}[w.random.IntN(4)] }

func (w *world) holder(key string) *part {
	return w.parts[slices.IndexFunc(w.parts, func(p *part) bool { return p.keys.Contains(key) })]
}

// readable picks a revision that can be read: most often the newest, or one that a write has.
func (w *world) readable() meta.Revision {
	if w.random.IntN(3) == 0 || len(w.written) == 0 {
		return w.revision
	}
	return max(w.written[w.random.IntN(len(w.written))].Revision-meta.Revision(w.random.IntN(2)), w.threshold)
}

func (w *world) within(p *part) meta.Range {
	a, b := w.key(), w.key()
	if r := p.keys.Intersect(meta.Range{Start: min(a, b), End: max(a, b) + "\x00"}); !r.Empty() && w.random.IntN(2) == 0 {
		return r
	}
	return p.keys
}

func (w *world) write() {
	key, deletions := w.key(), w.random.IntN(4)
	for range 1 + w.random.IntN(30) {
		if w.random.IntN(3) > 0 {
			key = w.key()
		}
		w.revision += 1 << w.random.IntN(21)
		w.writeKey(key, w.random.IntN(3) < deletions)
	}
}

func (w *world) writeKey(key string, deleting bool) {
	p, old := w.holder(key), w.written.at(key, meta.Newest)
	v := store.Version{Key: []byte(key), Revision: w.revision, Deleted: deleting}
	if w.random.IntN(4) == 0 {
		v.Link = []byte{byte(w.revision)}
	}
	if w.etcd {
		v.Place = meta.Place(w.random.IntN(3) * 100)
	}
	switch {
	case deleting:
		size, found := p.Delete(v)
		if found == old.Deleted {
			w.Fatalf("deleting %s, it found one: %v", describe(old), found)
		} else if !found {
			return
		}
		if want := int(old.Size().Bytes) - len(key); size != want {
			w.Fatalf("deleting %s, it gave a size of %d, want %d", describe(old), size, want)
		}
	case old.Expires != 0 && w.random.IntN(2) == 0:
		old = old.WithExpiry(meta.Time(w.revision+100), meta.Time(w.revision))
		p.Renew(old, w.revision)
		w.written[slices.IndexFunc(w.written, func(v store.Version) bool { return v.Revision == old.Revision && string(v.Key) == key })] = old
		w.renewed[key] = w.revision
		if old.Puts != 0 {
			w.renewed[key]++ // A diff from this very revision must find it.
		}
		return
	default:
		v.Value = bytes.Repeat([]byte{byte(w.revision)}, []int{0, 1, 9, 9, 300, 300, 300, 1500, 3000, 20 << 10}[w.random.IntN(10)])
		if w.random.IntN(4) == 0 {
			v.Expires, v.TTL = meta.Time(w.revision), time.Microsecond
		}
		if w.etcd {
			v.EtcdFields = old.After(w.revision, w.lease())
			if w.random.IntN(2) == 0 && p.Fields(v.Key) != old.EtcdFields {
				w.Fatalf("the fields of %s are given as %+v", describe(old), p.Fields(v.Key))
			}
		}
		[]func(store.Version){p.Put, p.Put, p.Put, p.PutUncached}[w.random.IntN(4)](v)
	}
	w.written = append(w.written, v)
}

// backdate gives some of the keys that have not changed since the threshold another past.
func (w *world) backdate() {
	for range 10 {
		key := w.key()
		if !w.etcd || w.threshold == 0 || w.written.at(key, meta.Newest).Revision > w.threshold {
			continue
		}
		v := store.Version{Key: []byte(key), Revision: 1 + meta.Revision(w.random.Int64N(int64(w.threshold)))}
		v.Value = bytes.Repeat([]byte{byte(v.Revision)}, []int{9, 3000, 20 << 10}[w.random.IntN(3)])
		v.EtcdFields = meta.EtcdFields{Created: 1, Puts: 7, Lease: w.lease()}
		w.holder(key).Backdate(v)
		w.written = slices.Insert(w.written.where(func(old store.Version) bool { return string(old.Key) != key }), 0, v)
	}
}

func (w *world) upkeep() {
	p, steps := w.somePart(), 1<<w.random.IntN(8)
	if w.random.IntN(2) == 0 {
		p.CollectHistory(w.threshold, w.random.IntN(2) == 0, steps)
		return
	}
	if !p.usage.Settling() {
		p.usage.BeginSettling()
	}
	if p.usage.Settling() {
		p.Settle(p.keys, w.threshold, steps, func(meta.Time) {})
	}
}

func (w *world) limitCopies() {
	w.store.AllowCopies([]int64{0, 1000, 50_000, math.MaxInt64}[w.random.IntN(4)])
}

func (w *world) evict() { w.store.Evict() }

func (w *world) raiseThreshold() { w.threshold = min(w.readable(), w.readable(), w.readable()) }

func (w *world) split() {
	key := w.key()
	p := w.holder(key)
	if key == p.keys.Start {
		return
	}
	w.lastID++
	child := &part{world: w, keys: meta.Range{Start: key, End: p.keys.End}, usage: p.usage}
	p.keys.End = key
	p.usage.Recount(false)
	child.usage.Recount(w.random.IntN(2) == 0)
	address := store.Address{Shard: w.lastID, Replica: owner.Replica}
	child.ReplicaData = p.Split(p.keys, []store.Child{{Address: address, Keys: child.keys, State: child, Usage: &child.usage}})[0]
	w.parts = slices.Insert(w.parts, slices.Index(w.parts, p)+1, child)
}

func (w *world) merge() {
	i := w.random.IntN(len(w.parts))
	if i == 0 {
		return
	}
	left, right := w.parts[i-1], w.parts[i]
	right.Flush()
	left.keys.End = right.keys.End
	left.usage.Absorb(right.usage, false)
	left.Absorb(right.Owner())
	w.parts = slices.Delete(w.parts, i, i+1)
}

// restart loses the cache, the gaps and any compaction, and perhaps the last steps of upkeep.
func (w *world) restart() {
	for _, p := range w.parts {
		p.FlushDurably()
	}
	for range w.random.IntN(4) {
		w.upkeep()
	}
	w.engine.Crash(w.random)
	w.store = store.New(w.engine, 1)
	w.store.DropOrphans()
	for stored := range w.store.Replicas() {
		p := w.holder(meta.DescriptorFrom(stored.State.Shard).Range.Start)
		p.usage = store.UsageFrom(stored.State)
		w.open(p, stored.Address)
	}
}

// reinstall replaces a replica with a snapshot of itself, or gives that up half way.
func (w *world) reinstall() {
	p := w.somePart()
	export := p.Export(p.keys, w.threshold)
	defer export.Close()
	arriving := w.store.NewImport(p.Owner(), p.Proto(), p.keys)
	for chunk := (&wire.SnapshotPart{}); !chunk.Last; {
		export.Fill(chunk, 1+w.random.IntN(100_000))
		if err := arriving.Add(chunk); err != nil {
			w.Fatal(err)
		}
		w.upkeep()
	}
	if w.random.IntN(4) == 0 {
		arriving.Abort()
		return
	}
	arriving.Install(p.keys)
	p.usage.Recount(w.random.IntN(2) == 0)
	w.open(p, p.Owner())
}

func (w *world) expect(what string, got, want []string) {
	w.Helper()
	if !slices.Equal(got, want) {
		w.Fatalf("%s gave\n%q, want\n%q", what, got, want)
	}
}

func (w *world) checkGet() {
	key, revision := w.key(), w.readable()
	p, newest := w.holder(key), w.written.at(key, meta.Newest)
	defer p.ReleaseFiles()
	if changed := p.KeyChangedAfter([]byte(key), revision); changed != (newest.Revision > revision) {
		w.Fatalf("%q was last written at %d, and changed after %d: %v", key, newest.Revision, revision, changed)
	}
	if head := p.Head([]byte(key)); !newest.Deleted && head != newest.Revision {
		w.Fatalf("the head of %s is given as %d", describe(newest), head)
	}
	read := []func([]byte, meta.Revision) store.Version{p.Past, p.At}[w.random.IntN(2)]
	w.expect(fmt.Sprint("a get at ", revision), []string{describe(read([]byte(key), revision))}, []string{describe(w.written.at(key, revision))})
}

func (w *world) checkScan() {
	p, revision, reverse := w.somePart(), w.readable(), w.random.IntN(2) == 0
	within, limit := w.within(p), 1<<w.random.IntN(9)
	var got, want []string
	for _, key := range w.keys {
		if v := w.written.at(key, revision); within.Contains(key) && !v.Deleted {
			want = append(want, describe(v))
		}
	}
	if reverse {
		slices.Reverse(want)
	}
	// It goes in pages of so many keys, the absent ones included, as a shard's reads do.
	for rest, more := within, true; more; {
		left, page := limit, rest
		more = false
		for v := range p.Scan(&page, revision, reverse) {
			if !v.Deleted {
				got = append(got, describe(v))
			}
			left--
			if left == 0 {
				rest = rest.Past(meta.Only(string(v.Key)), reverse)
				more = !rest.Empty()
				break
			}
		}
	}
	w.expect(fmt.Sprintf("scanning %v at %d (reverse: %v)", within, revision, reverse), got, want)

	got, want = nil, nil
	for _, key := range w.keys {
		if within.Contains(key) && !w.written.at(key, revision).Deleted {
			want = append(want, key)
		}
	}
	for v := range p.ScanPresence(&within, revision) {
		if !v.Deleted {
			got = append(got, string(v.Key))
		}
	}
	w.expect(fmt.Sprintf("listing the keys of %v at %d", within, revision), got, want)
}

// checkLiveKeys lists some keys, and may delete them as it goes.
func (w *world) checkLiveKeys() {
	p, lease, limit, deleting := w.somePart(), w.lease(), 1<<w.random.IntN(7), w.random.IntN(4) == 0
	within := w.within(p)
	var got, want []string
	for _, key := range w.keys {
		if v := w.written.at(key, meta.Newest); within.Contains(key) && !v.Deleted && (lease == 0 || v.Lease == lease) {
			want = append(want, key)
		}
	}
	for key := range p.LiveKeys(within, lease) {
		got = append(got, string(key))
		if deleting {
			w.revision++
			w.writeKey(string(key), true)
		}
		if len(got) == limit {
			break
		}
	}
	w.expect(fmt.Sprintf("listing %v with lease %d", within, lease), got, want[:min(limit, len(want))])
}

func (w *world) checkChanges() {
	p, a, b := w.somePart(), w.readable(), w.readable()
	search := store.ChangeSearch{Ranges: []meta.Range{w.within(p)}, After: min(a, b), Through: max(a, b)}
	if second := w.within(p); search.Ranges[0].End != "" && second.Start > search.Ranges[0].End {
		search.Ranges = append(search.Ranges, second)
	}
	later := w.written.where(func(v store.Version) bool {
		return v.Revision > search.After && meta.AnyContains(search.Ranges, string(v.Key))
	})
	if changed := p.ChangedAfter(search.Ranges, search.After); changed != (len(later) > 0) {
		w.Fatalf("%v has %d versions after %d, and ChangedAfter says %v", search.Ranges, len(later), search.After, changed)
	}
	var changes []store.Change
	for more := true; more; more = search.From != nil {
		search.From = p.Changes(search, 1+w.random.IntN(200), func(c store.Change) { changes = append(changes, c) })
		w.upkeep()
	}
	slices.SortFunc(changes, func(a, b store.Change) int { return cmp.Compare(a.Revision, b.Revision) })
	got := make([]string, len(changes))
	p.ReadChanges(changes, func(i int, v store.Version) { got[i] = fmt.Sprint(describe(v), v.Revision, changes[i].Place) })
	var want []string
	for _, v := range later.where(func(v store.Version) bool { return v.Revision <= search.Through }) {
		want = append(want, fmt.Sprint(describe(v), v.Revision, v.Place))
	}
	w.expect(fmt.Sprintf("the search %+v", search), got, want)
	p.ReleaseFiles()
}

func (w *world) checkDiff() {
	p, a, b := w.somePart(), w.readable(), w.readable()
	within, since, through := w.within(p), min(a, b), max(a, b)
	wanted := func(v store.Version) bool {
		return v.Revision > since || v.Expires != 0 && w.renewed[string(v.Key)] > since
	}
	var got, want, changed, changedKeys []string
	for _, key := range w.keys {
		if v := w.written.at(key, through); within.Contains(key) && wanted(v) {
			want = append(want, describe(v))
		}
		if within.Contains(key) && w.written.at(key, meta.Newest).Revision > since {
			changed = append(changed, key)
		}
	}
	for _, key := range p.KeysChangedAfter(within, since, 5) {
		changedKeys = append(changedKeys, string(key))
	}
	w.expect("KeysChangedAfter", changedKeys, changed[:min(len(changed), 5)])
	for v := range p.Diff(within, since, through) {
		if wanted(v) {
			got = append(got, describe(v))
		}
	}
	w.expect(fmt.Sprintf("the diff of %v from %d through %d", within, since, through), got, want)
}

func (w *world) checkVersions() {
	p, after := w.somePart(), w.readable()
	var got, want []string
	for s := (store.Stretch{Keys: p.keys, From: store.Cursor{}}); s.From != nil; {
		s.Steps = 1 + w.random.IntN(100)
		s.From = p.VersionsAfter(s, after, func(v store.Version) { got = append(got, fmt.Sprint(describe(v), v.Revision, v.Place, string(v.Link))) })
	}
	for _, key := range w.keys {
		for _, v := range slices.Backward(w.written) {
			if string(v.Key) == key && p.keys.Contains(key) && v.Revision > after {
				want = append(want, fmt.Sprint(describe(v), v.Revision, v.Place, string(v.Link)))
			}
		}
	}
	w.expect(fmt.Sprint("the versions after ", after), got, want)
}

// checkCollected lets all history go, and wants just the live keys left.
func (w *world) checkCollected() {
	w.revision++
	w.threshold = w.revision
	var size, want store.Size
	for _, p := range w.parts {
		p.Flush()
		for !p.usage.Settled() || p.usage.HistoryDue(w.threshold) {
			w.upkeep()
		}
		size = size.Plus(p.usage.Size)
	}
	var leased int64
	for _, key := range w.keys {
		if v := w.written.at(key, meta.Newest); !v.Deleted {
			want = want.Plus(v.Size())
			if v.Lease != 0 {
				leased++
			}
		}
	}
	if indexed := countLeased(w.engine); indexed != leased {
		w.Fatalf("the indexes of leases have %d entries, want %d", indexed, leased)
	}
	if slots, blocks := countKeys(w.engine, 'u'), countKeys(w.engine, 'x'); size != want || slots != want.Versions || blocks != 0 {
		w.Fatalf("it counts %+v, and keeps %d slots and %d blocks of history, want %+v", size, slots, blocks, want)
	}
}

func countLeased(engine store.Engine) (count int64) {
	const tagAt = 1 + 8 + 8
	it := engine.NewIterator(store.Records())
	defer it.Close()
	for ok := it.SeekGE(store.Records().Start); ok; ok = it.Next() {
		if it.Key()[tagAt] == 'y' {
			count++
		}
	}
	return count
}

func countKeys(engine store.Engine, tag byte) (count int64) {
	it := engine.NewIterator(store.Span{Start: []byte{tag}, End: []byte{tag + 1}})
	defer it.Close()
	for ok := it.SeekGE([]byte{tag}); ok; ok = it.Next() {
		count++
	}
	return count
}

func TestEveryReadMatchesAPlainListOfVersionsWhateverTheUpkeep(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(t, seed)
			often := []func(){w.write, w.write, w.upkeep, w.upkeep, w.checkGet, w.checkGet, w.checkScan, w.checkScan, w.checkLiveKeys, w.checkLiveKeys}
			seldom := []func(){
				w.raiseThreshold, w.split, w.merge, w.merge, w.restart, w.reinstall, w.evict, w.limitCopies,
				w.backdate, w.checkChanges, w.checkDiff, w.checkVersions,
			}
			for range 60 {
				for range 4 {
					often[w.random.IntN(len(often))]()
				}
				seldom[w.random.IntN(len(seldom))]()
				for _, p := range w.parts {
					p.ReleaseFiles()
				}
			}
			w.checkCollected()
		})
	}
}

func TestADiffFindsARenewalEvenAfterASnapshotAndWithoutARevisionOfItsOwn(t *testing.T) {
	for _, fields := range []meta.EtcdFields{{}, {Created: 1, Puts: 1}} {
		w := newWorld(t, 0)
		p, v := w.parts[0], store.Version{Key: []byte("k"), Revision: 1, Expires: 10, TTL: time.Microsecond, EtcdFields: fields}
		p.Put(v)
		w.revision, w.threshold = 1, 1
		if fields.Puts == 0 {
			w.revision++
		}
		v = v.WithExpiry(20, 19)
		p.Renew(v, w.revision)
		for range 5 {
			var got []string
			for v := range p.Diff(p.keys, 1, w.revision) {
				got = append(got, describe(v))
			}
			w.expect("the diff", got, []string{describe(v)})
			w.reinstall()
		}
	}
}

func TestAKeyWithManySlotsIsSettledFromTheBottomAgainAfterItsDeletion(t *testing.T) {
	w := newWorld(t, 0)
	p, key := w.parts[0], []byte("k")
	defer p.ReleaseFiles()
	put := func(put func(store.Version)) {
		w.revision++
		v := store.Version{Key: key, Value: fmt.Append(nil, w.revision), Revision: w.revision}
		put(v)
		w.written = append(w.written, v)
	}
	for range 2 {
		p.Newest(key, nil) // The next put then knows that the key has no slot.
		put(p.Put)
		for range 4 {
			put(p.PutUncached)
		}
		w.revision++
		w.writeKey(string(key), true)
		for p.usage.BeginSettling(); p.usage.Settling(); {
			p.Settle(p.keys, 0, 1, func(meta.Time) {})
			for revision := range w.revision + 1 {
				w.expect(fmt.Sprint("a get at ", revision), []string{describe(p.At(key, revision))}, []string{describe(w.written.at("k", revision))})
			}
		}
	}
}

func TestWithoutBudgetDeletedValuesAreNotCopiedAndWaitForTheThreshold(t *testing.T) {
	w := newWorld(t, 0)
	p, value := w.parts[0], make([]byte, 3000)
	defer p.ReleaseFiles()
	settle := func() {
		for p.usage.BeginSettling(); p.usage.Settling(); {
			p.Settle(p.keys, w.threshold, 4, func(meta.Time) {})
		}
	}
	w.store.AllowCopies(0)
	for range 3 {
		for _, key := range w.keys {
			w.revision++
			v := store.Version{Key: []byte(key), Value: value, Revision: w.revision}
			p.PutUncached(v)
			w.written = append(w.written, v)
		}
	}
	for _, key := range w.keys {
		w.revision++
		w.writeKey(key, true)
	}
	p.usage.Recount(false)
	settle()
	if copied := p.usage.StoredHistoryBytes(); copied >= int64(len(value)) {
		t.Errorf("the history takes %d bytes", copied)
	}
	if want := w.written.size(); p.usage.Size != want {
		t.Errorf("the slots are counted as %+v, want %+v", p.usage.Size, want)
	}
	firstReplacedAt := meta.Revision(len(w.keys) + 1)
	if early, due := p.usage.Settleable(firstReplacedAt-1), p.usage.Settleable(firstReplacedAt); early.Versions != 0 || due.Versions == 0 {
		t.Errorf("another walk is said to find %+v before the threshold has passed a slot, and %+v once it has", early, due)
	}
	for range 100 {
		w.checkGet()
	}
	w.checkCollected()
}

func TestTheFirstScanLeapsOverADeletionOfManyFlushes(t *testing.T) {
	const flushes, perFlush = 50, 200
	w := newWorld(t, 0)
	p := w.parts[0]
	defer p.ReleaseFiles()
	version := func(i int, deleted bool) store.Version {
		w.revision++
		return store.Version{Key: fmt.Appendf(nil, "%06d", i), Revision: w.revision, Deleted: deleted}
	}
	for i := range flushes*perFlush + 1 {
		p.Put(version(i, false))
	}
	for i := range flushes * perFlush {
		if i%perFlush == 0 {
			p.Flush()
		}
		p.Delete(version(i, true))
	}
	passed, live := 0, 0
	for v := range p.Scan(&meta.Range{}, w.revision, false) {
		if v.Deleted {
			passed++
		} else {
			live++
		}
	}
	if passed > 1 || live != 1 {
		t.Errorf("it passed %d deleted keys, and found %d live ones", passed, live)
	}
}
