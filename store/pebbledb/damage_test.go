// These tests open Pebble thousands of times on one goroutine, which the race detector would only slow down.
//go:build !race

package pebbledb

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
	"github.com/shardd/shardd/store"
)

var places = flag.Int("places", 4, "at how many places to damage each file, besides its ends")

func flipped(data []byte, at, bit int) []byte {
	changed := slices.Clone(data)
	changed[at] ^= 1 << bit
	return changed
}

// history writes to an engine, and remembers what it synced.
type history struct {
	*Engine
	t      testing.TB
	disk   *vfs.MemFS
	random *rand.ChaCha8
	rows   map[string][]byte
}

const firstBoot, secondBoot = "first", "second"

func newHistory(t testing.TB) *history {
	h := &history{t: t, disk: vfs.NewCrashableMem(), random: rand.NewChaCha8([32]byte{}), rows: map[string][]byte{}}
	h.start()
	return h
}

func (h *history) start() {
	var err error
	// A memory table of 8 MiB is not flushed for the few writes here, so several logs hold them.
	h.Engine, err = Open("data", Options{Memory: 48 << 20, FS: h.disk, Boot: firstBoot})
	expect.NoError(h.t, err)
}

func (h *history) put(count, valueBytes int) {
	for range count {
		key, value := fmt.Sprintf("u%04d", len(h.rows)), make([]byte, valueBytes)
		_, _ = h.random.Read(value)
		b := h.NewBatch(0)
		b.Set([]byte(key), value)
		b.Commit(true)
		h.rows[key] = value
	}
}

// busyHistory has tables and blob files, an old manifest, a current one with several edits, and two logs that are not flushed.
func busyHistory(t testing.TB) *history {
	h := newHistory(t)
	for round := range 4 {
		h.put(10, 100)
		h.put(5, 3000)
		if round == 0 {
			expect.NoError(t, h.Close())
			h.start()
		}
		if round < 3 {
			expect.NoError(t, h.db.Flush())
		}
	}
	for newest := h.recorder.state.Logs[0].File; h.recorder.state.Logs[0].File == newest; {
		h.put(1, 50_000)
	}
	h.put(10, 100)
	h.db.TestOnlyWaitForCleaning()
	return h
}

// killed is the directory as a kill leaves it.
func (h *history) killed() image {
	files := imageOf(h.t, h.disk)
	expect.NoError(h.t, h.Close())
	return files
}

// unpowered is the directory with nothing that was not synced, so that the newest log's sync point is far behind.
func (h *history) unpowered() image {
	files := imageOf(h.t, h.disk.CrashClone(vfs.CrashCloneCfg{}))
	expect.NoError(h.t, h.Close())
	return files
}

func (h *history) stopped() image {
	expect.NoError(h.t, h.Close())
	return imageOf(h.t, h.disk)
}

// fate is what became of an engine that was opened on an image.
type fate string

const (
	whole    fate = "serves everything"
	refused  fate = "refuses to start"
	doubting fate = "says that it may have lost writes"
	halted   fate = "stops at a read"
)

// meet fails if a row is wrong with no doubt declared, or if the engine refuses or stops without naming the culprit.
func (h *history) meet(t *testing.T, files image, boot, culprit string) fate {
	t.Helper()
	named := filepath.Base(culprit)
	if parts := strings.Split(named, "."); parts[0] == "marker" {
		named = "marker." + parts[1]
	}
	files = files.with(scratchFolder+"/1.sst", []byte("left over"))
	disk, ended := files.disk(t), make(hang, 10)
	result := make(chan error, 1)
	outcome := whole
	go func() {
		e, err := Open("data", Options{Memory: 1, FS: disk, Boot: boot, Logger: ended.logger()})
		if err != nil {
			result <- err
			return
		}
		if e.MayHaveLostWrites() {
			outcome = doubting
		}
		for key, want := range h.rows {
			if got, found := e.Get([]byte(key)); !bytes.Equal(got, want) && (found || outcome != doubting) {
				err = fmt.Errorf("row %s is lost or changed", key)
			}
		}
		result <- errors.Join(err, e.Close())
	}()
	select {
	case message := <-ended:
		if !strings.Contains(message, named) || !strings.Contains(message, damagedAdvice) {
			t.Fatalf("with %s damaged, the engine stopped with %q", culprit, message)
		}
		return halted
	case err := <-result:
		if err == nil {
			return outcome
		}
		if !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), named) {
			t.Fatalf("with %s damaged: %v", culprit, err)
		}
	}
	if !maps.EqualFunc(files.with(lockFile, nil), imageOf(t, disk).with(lockFile, nil), bytes.Equal) {
		t.Fatalf("with %s damaged, the engine refused the directory and changed it", culprit)
	}
	return refused
}

// damages are a file deleted, cut short and with a bit flipped: at its ends, and at places between.
func damages(data []byte, places int, random *rand.Rand) [][]byte {
	all := [][]byte{nil}
	used := len(bytes.TrimRight(data, "\x00"))
	if used == 0 {
		return all
	}
	for _, at := range append([]int{0, used - 1}, random.Perm(used)[:min(places, used)]...) {
		all = append(all, data[:at], flipped(data, at, random.IntN(8)))
	}
	return all
}

func TestEveryFileDeletedCutShortOrWithABitFlipped(t *testing.T) {
	short.Skip(t)
	for name, c := range map[string]struct {
		end     func(*history) image
		boot    string
		allowed []fate
	}{
		"after a clean stop": {(*history).stopped, secondBoot, []fate{whole, refused}},
		"after a kill":       {(*history).killed, firstBoot, []fate{whole, refused, halted}},
		"after a power cut":  {(*history).unpowered, secondBoot, []fate{whole, refused, halted, doubting}},
	} {
		t.Run(name, func(t *testing.T) {
			h, random, met := busyHistory(t), rand.New(rand.NewPCG(1, 1)), map[fate]int{}
			files := c.end(h)
			if got := h.meet(t, files, c.boot, "nothing"); got != whole {
				t.Fatalf("with no damage, the engine %s", got)
			}
			for _, name := range slices.Sorted(maps.Keys(files)) {
				between := *places
				if kind := filepath.Ext(name); slices.Contains(c.allowed, halted) && (kind == ".sst" || kind == ".blob") {
					between = 1 // An engine that has stopped cannot be closed, and keeps its memory.
				}
				for _, data := range damages(files[name], between, random) {
					got := h.meet(t, files.with(name, data), c.boot, name)
					if met[got]++; !slices.Contains(c.allowed, got) {
						t.Fatalf("with %s damaged, the engine %s", name, got)
					}
				}
			}
			t.Log(slices.Sorted(maps.Keys(files)), met)
		})
	}
}

// lastWrite gives a history, and where in the newest log its last write begins and ends.
func lastWrite(t *testing.T) (h *history, begins, ends int) {
	const valueBytes = 100
	h = busyHistory(t)
	begins = int(h.recorder.state.Logs[0].Length)
	h.put(1, valueBytes)
	return h, begins, int(h.recorder.state.Logs[0].Length)
}

func TestDamageToTheLastWriteIsNeverTakenForTheEndOfTheLog(t *testing.T) {
	for _, c := range []struct {
		end  func(*history) image
		boot string
		want fate
	}{{(*history).killed, firstBoot, refused}, {(*history).unpowered, secondBoot, doubting}} {
		h, begins, ends := lastWrite(t)
		files := c.end(h)
		name := files.newest(".log")
		log := files[name]
		all := [][]byte{log[:begins], log[:begins+5], log[:ends-1], flipped(log, ends-1, 0)}
		for at := range chunkHeaderBytes {
			all = append(all, flipped(log, begins+at, 0))
		}
		for i, data := range all {
			if got := h.meet(t, files.with(name, data), c.boot, name); got != c.want {
				t.Errorf("with damage %d in boot %s, the engine %s", i, c.boot, got)
			}
		}
	}
}

func TestALogThatEndsInALargeWriteIsInNoDoubt(t *testing.T) {
	h := newHistory(t)
	h.put(2, smallSync)
	if got := h.meet(t, h.unpowered(), secondBoot, "nothing"); got != whole {
		t.Errorf("the engine %s", got)
	}
}

// tornWrite has half of a write that was never synced. So it has no sync point, and is not among the rows.
func tornWrite(t *testing.T) (*history, image) {
	h := busyHistory(t)
	before, begins := imageOf(t, h.disk), int(h.recorder.state.Logs[0].Length)
	b := h.NewBatch(0)
	b.Set([]byte("torn"), bytes.Repeat([]byte{1}, 100))
	b.Commit(true)
	name := before.newest(".log")
	copy(before[name][begins:begins+50], h.killed()[name][begins:])
	return h, before
}

func TestATornWriteCausesDoubtOnlyIfTheSyncPointsMayBeBehind(t *testing.T) {
	h, files := tornWrite(t)
	for _, c := range []struct {
		files image
		boot  string
		want  fate
	}{
		{files, firstBoot, whole},
		{files, secondBoot, doubting},
		{files, "", doubting},
		{files.with(syncStateFile, flipped(files[syncStateFile], 0, 0)), firstBoot, doubting},
	} {
		if got := h.meet(t, c.files, c.boot, "nothing"); got != c.want {
			t.Errorf("in boot %q the engine %s, and should be one that %s", c.boot, got, c.want)
		}
	}
}

// What was ingested would outlast the writes before it, and the node would be in a state that it never was in.
func TestDamageBeforeAnIngestionIsNotTakenForATornWrite(t *testing.T) {
	h, begins, ends := lastWrite(t)
	loader := h.NewLoader(store.Span{Start: []byte("a"), End: []byte("b")})
	loader.Set([]byte("x"), make([]byte, h.options.MemTableSize/8))
	loader.Commit(store.Span{Start: []byte("x"), End: []byte("y")})
	files := h.unpowered()
	name := files.newest(".log")
	if got := h.meet(t, files.with(name, files[name][:(begins+ends)/2]), secondBoot, name); got != refused {
		t.Errorf("the engine %s", got)
	}
}

func TestDoubtOutlastsACrashAtAnyStepUntilItIsRecorded(t *testing.T) {
	short.Skip(t)
	_, files := tornWrite(t)
	for format, files := range map[int]image{1: files.inFormatOne(), 2: files} {
		doubts := func(disk vfs.FS) bool {
			e := mustOpen(t, "data", disk)
			defer func() { expect.NoError(t, e.Close()) }()
			return e.MayHaveLostWrites()
		}
		disk := files.disk(t)
		watched, survivors := crashAtEachStep(disk)
		doubts(watched)
		for step, survivor := range append(*survivors, disk) {
			if !doubts(survivor) {
				t.Fatalf("format %d: a crash at step %d took the doubt away", format, step)
			}
		}
		e := mustOpen(t, "data", disk)
		if e.LossRecorded(); e.MayHaveLostWrites() || doubts(disk.CrashClone(vfs.CrashCloneCfg{})) {
			t.Errorf("format %d: the doubt stays once it is recorded", format)
		}
		expect.NoError(t, e.Close())
	}
}

func (files image) inFormatOne() image {
	return files.with(syncStateFile, nil).with(formatFile, fmt.Appendf(nil, formatLine, 1))
}

func TestADirectoryOfFormatOneIsCheckedWithoutSyncPoints(t *testing.T) {
	h := busyHistory(t)
	files := h.stopped().inFormatOne()
	if got := h.meet(t, files, firstBoot, "nothing"); got != whole {
		t.Errorf("with no damage, the engine %s", got)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for _, name := range slices.Sorted(maps.Keys(files)) {
		for _, data := range damages(files[name], *places, random) {
			if name == files.newest(".log") && data == nil {
				continue // Nothing in that format says that it ever was.
			}
			h.meet(t, files.with(name, data), firstBoot, name)
		}
	}
}

func TestDamageThatAReadHasMetIsRefusedFromThenOn(t *testing.T) {
	h := busyHistory(t)
	files := h.killed()
	name := files.newest(".blob")
	for _, at := range []int{100, len(files[name]) - blobFooterBytes} {
		disk, ended := files.with(name, flipped(files[name], at, 0)).disk(t), make(hang, 1)
		e, err := Open("data", Options{Memory: 1, FS: disk, Logger: ended.logger()})
		expect.NoError(t, err)
		go func() {
			for key := range h.rows {
				e.Get([]byte(key))
			}
			ended <- "it read every row"
		}()
		if message := <-ended; !strings.Contains(message, damagedAdvice) {
			t.Fatal(message)
		}
		if got := h.meet(t, imageOf(t, disk.CrashClone(vfs.CrashCloneCfg{})), secondBoot, name); got != refused {
			t.Errorf("at its next start, the engine %s", got)
		}
	}
}

// withLogs is a directory of format 1 that was stopped cleanly. fill writes to it, and may begin other logs.
func withLogs(t *testing.T, fill func(h *history, nextLog func())) (h *history, files image, logs []string) {
	h = newHistory(t)
	expect.NoError(t, h.Close())
	// Only large memory tables are flushed. The first are small, and each has a log.
	var err error
	h.Engine, err = Open("data", Options{Memory: 1 << 30, FS: h.disk, Boot: firstBoot})
	expect.NoError(t, err)
	fill(h, func() {
		h.put(1, 100)
		current := h.recorder.state.Logs[0].File
		for h.recorder.state.Logs[0].File == current {
			h.put(1, 50_000)
		}
		logs = append(logs, logName(current))
	})
	logs = append(logs, logName(h.recorder.state.Logs[0].File))
	expect.NoError(t, h.db.Close())
	return h, imageOf(t, h.disk).inFormatOne(), logs
}

// ingest takes sequence numbers and logs nothing, since its key is far from the others.
func (h *history) ingest() {
	loader := h.NewLoader(store.Span{Start: []byte("a"), End: []byte("b")})
	loader.Set([]byte("x"), make([]byte, h.options.MemTableSize/15))
	loader.Commit(store.Span{Start: []byte("x"), End: []byte("y")})
}

func TestAMissingMiddleLogOfFormatOneIsNoticed(t *testing.T) {
	h, files, logs := withLogs(t, func(_ *history, nextLog func()) {
		nextLog()
		nextLog()
	})
	newest := files[logs[2]]
	scan, err := scanLog(bytes.NewReader(newest), numberOf(filepath.Base(logs[2])))
	expect.NoError(t, err)
	killed := files.with(logs[2], slices.Concat(newest[:scan.length-trailerBytes], zeros[:100]))
	for _, c := range []struct {
		files image
		want  fate
	}{{files, whole}, {killed, whole}, {files.with(logs[1], nil), refused}, {killed.with(logs[1], nil), doubting}} {
		if got := h.meet(t, c.files, firstBoot, logs[2]); got != c.want {
			t.Errorf("the engine %s, and should be one that %s", got, c.want)
		}
	}
}

func TestAMissingNewestLogOfFormatOneIsNoticedIfTheManifestKnowsOfIt(t *testing.T) {
	h, files, logs := withLogs(t, func(h *history, nextLog func()) {
		nextLog()
		h.ingest()
		h.put(1, 100)
	})
	if got := h.meet(t, files, firstBoot, "nothing"); got != whole {
		t.Errorf("with no damage, the engine %s", got)
	}
	if got := h.meet(t, files.with(logs[1], nil), firstBoot, logs[1]); got != doubting {
		t.Errorf("the engine %s", got)
	}
}

func TestAnIngestionBetweenTwoLogsOfFormatOneIsNotRefused(t *testing.T) {
	h, files, _ := withLogs(t, func(h *history, _ func()) {
		h.put(1, 100)
		h.ingest()
		h.put(1, 4<<20) // It does not fit in the memory table, so it begins a log.
	})
	if got := h.meet(t, files, firstBoot, "nothing"); got != doubting {
		t.Errorf("the engine %s", got)
	}
}

// A volume that is detached and mounted again has lost the latest sync points, although the boot is the same.
func TestDamageBeyondTheSyncPointsIsNoticedWithinOneBoot(t *testing.T) {
	for laterWrites, want := range map[int]fate{1: doubting, 4: refused} {
		h, begins, ends := lastWrite(t)
		h.put(laterWrites, 100)
		files := h.unpowered()
		name := files.newest(".log")
		if got := h.meet(t, files.with(name, flipped(files[name], (begins+ends)/2, 0)), firstBoot, name); got != want {
			t.Errorf("with %d writes after the damage, the engine %s", laterWrites, got)
		}
	}
}

func TestAKillThatTearsAValueWhichLooksLikeTheLogCausesNoDoubt(t *testing.T) {
	h, begins, ends := lastWrite(t)
	files := imageOf(t, h.disk)
	name := files.newest(".log")
	b := h.NewBatch(0)
	b.Set([]byte("torn"), slices.Concat(files[name][begins:ends], bytes.Repeat([]byte{1}, 100)))
	b.Commit(true)
	torn := int(h.recorder.state.Logs[0].Length) - 50
	copy(files[name][:torn], h.killed()[name])
	if got := h.meet(t, files, firstBoot, "nothing"); got != whole {
		t.Errorf("the engine %s", got)
	}
}

func TestOpensAfterTwoInterruptedFirstStarts(t *testing.T) {
	// interrupt gives what a start can leave that has made a log, and has yet to record Pebble's format.
	interrupt := func(disk *vfs.MemFS) (left []*vfs.MemFS) {
		watched, survivors := crashAtEachStep(disk)
		expect.NoError(t, mustOpen(t, "data", watched).Close())
		seen := map[string]bool{}
		for _, survivor := range *survivors {
			names, _ := survivor.List("data/" + pebbleFolder)
			listing := strings.Join(slices.Sorted(slices.Values(names)), " ")
			if !seen[listing] && strings.Contains(listing, ".log") && !strings.Contains(listing, "marker.format-version") {
				seen[listing] = true
				left = append(left, survivor)
			}
		}
		return left
	}
	opened := 0
	for _, once := range interrupt(vfs.NewCrashableMem()) {
		for _, twice := range interrupt(once) {
			expect.NoError(t, mustOpen(t, "data", twice).Close())
			opened++
		}
	}
	if opened == 0 {
		t.Error("no start was interrupted at that step")
	}
}
