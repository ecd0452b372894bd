package pebbledb

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Pebble takes the first bad record of its manifest or its newest log for a torn write, and a missing log for none at all.
// To tell damage from a crash, the engine keeps a sync point for each of those files outside Pebble.
//
// A log's sync point is rewritten after each sync and before that sync is reported, but is not synced itself. So the sync
// point is exact for as long as the page cache lasts, as after a kill, and a lower bound after a power cut. Every other
// change to the sync state is synced.

const (
	// The file has two copies, each in a page of its own. They are written in turn, so that a torn write spares one.
	syncStateCopies    = 2
	syncStatePageBytes = 4 << 10
	// trackedLogs is more logs than can be unflushed, and few enough for a copy to fit in a sector.
	trackedLogs = 24
)

// syncPoint says that a file was synced up to a length.
type syncPoint struct {
	File   fileNumber
	Length int64
}

// syncState is one copy in syncStateFile. It is stored as it stands, little-endian, and followed by its CRC-32C.
type syncState struct {
	// Sequence is higher in the newer copy.
	Sequence uint64
	// Boot is the run of the operating system in which the newest log was written.
	Boot bootID
	// Closed says that the engine stopped cleanly.
	Closed bool
	// Doubtful says that synced writes may have been dropped, and that the node has yet to record it.
	Doubtful bool
	// Damaged says that a read has failed its checksum.
	Damaged bool
	// Manifest is the sync point of the current manifest.
	Manifest syncPoint
	// Logs are the sync points of the latest logs, newest first.
	Logs [trackedLogs]syncPoint
}

func (s *syncState) appendTo(buffer []byte) []byte {
	encoded, _ := binary.Append(buffer, binary.LittleEndian, s) // It fails only for a type without a fixed size.
	return binary.LittleEndian.AppendUint32(encoded, crc32.Checksum(encoded[len(buffer):], castagnoli))
}

// wholeFile encodes both copies, so that later writes need no new space.
func (s *syncState) wholeFile() []byte {
	first := s.appendTo(nil)
	return s.appendTo(append(first, make([]byte, syncStatePageBytes-len(first))...))
}

// readSyncState returns the newest copy that is intact. If the other copy is damaged, it may have been newer by one sync.
func readSyncState(dir *directory) (newest syncState, bothIntact bool, err error) {
	data, err := readFile(dir.fs, dir.join(syncStateFile), nil)
	if err != nil {
		return syncState{}, false, missingIfAbsent(syncStateFile, err)
	}
	intact := 0
	for page := range slices.Chunk(data, syncStatePageBytes) {
		var m syncState
		n, err := binary.Decode(page, binary.LittleEndian, &m)
		if err != nil || len(page) < n+crc32.Size || binary.LittleEndian.Uint32(page[n:]) != crc32.Checksum(page[:n], castagnoli) {
			continue
		}
		intact++
		if m.Sequence >= newest.Sequence {
			newest = m
		}
	}
	if intact == 0 {
		return syncState{}, false, damaged(syncStateFile, "fails its checksum")
	}
	return newest, intact == syncStateCopies, nil
}

// syncRecorder keeps syncStateFile up to date, and stops the node if it cannot.
type syncRecorder struct {
	disk *waitingFS
	boot bootID
	file vfs.File
	// currentManifest is 0 until this run has made a manifest. nextManifest has been synced, and is not yet current.
	currentManifest fileNumber
	nextManifest    syncPoint

	mu      sync.Mutex
	state   syncState
	encoded []byte
}

// open opens the file, and makes durable the state with which the engine starts.
func (r *syncRecorder) open(dir *directory, start syncState) (err error) {
	if dir.format < firstSyncStateFormat {
		if err := dir.replace(r.disk, syncStateFile, start.wholeFile()); err != nil {
			return err
		}
	}
	r.file, err = dir.fs.OpenReadWrite(dir.join(syncStateFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return r.change(func(s *syncState) { *s = start })
}

// logSynced records a log's sync point. Only the first one of each log is synced, which is enough to prove that a log
// without a sync point holds nothing that was reported as synced.
func (r *syncRecorder) logSynced(log syncPoint) {
	r.mu.Lock()
	if r.state.Logs[0].File == log.File {
		r.state.Logs[0] = log
		err := r.writeCopy()
		r.mu.Unlock()
		r.disk.health.check("write", err)
		return
	}
	r.mu.Unlock()
	r.mustChange(func(s *syncState) {
		copy(s.Logs[1:], s.Logs[:])
		s.Logs[0] = log
		s.Boot = r.boot
	})
}

// manifestSynced records a manifest's sync point, or holds it back until that manifest is current. This method and
// manifestSwitched are called by one goroutine at a time.
func (r *syncRecorder) manifestSynced(manifest syncPoint) {
	if manifest.File == r.currentManifest {
		r.mustChange(func(s *syncState) { s.Manifest = manifest })
	} else {
		r.nextManifest = manifest
	}
}

// manifestSwitched is called once Pebble's marker file names the manifest that was synced last.
func (r *syncRecorder) manifestSwitched() {
	r.currentManifest = r.nextManifest.File
	r.manifestSynced(r.nextManifest)
}

// sync makes the newest log's sync point outlast a power cut.
func (r *syncRecorder) sync() { r.mustChange(func(*syncState) {}) }

func (r *syncRecorder) doubtful() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.Doubtful
}

func (r *syncRecorder) forgetDoubt() { r.mustChange(func(s *syncState) { s.Doubtful = false }) }

// noteDamage makes the next start read every table, and so refuse the directory. An error is ignored, since the node is
// stopping.
func (r *syncRecorder) noteDamage() { _ = r.change(func(s *syncState) { s.Damaged = true }) }

// close closes the file, after recording a clean stop if Pebble has closed cleanly.
func (r *syncRecorder) close(cleanly bool) (err error) {
	if r.file == nil {
		return nil
	}
	if cleanly {
		err = r.change(func(s *syncState) { s.Closed = true })
	}
	return errors.Join(err, r.file.Close())
}

func (r *syncRecorder) mustChange(edit func(*syncState)) {
	r.disk.health.check("write", r.change(edit))
}

// change edits the state, and makes both copies durable. It syncs outside the lock, so the log's syncs do not wait for it.
func (r *syncRecorder) change(edit func(*syncState)) error {
	r.mu.Lock()
	edit(&r.state)
	err := errors.Join(r.writeCopy(), r.writeCopy())
	r.mu.Unlock()
	return errors.Join(err, r.file.SyncData())
}

// writeCopy replaces the older copy. That takes space only on a file system that copies on write.
func (r *syncRecorder) writeCopy() error {
	r.state.Sequence++
	r.encoded = r.state.appendTo(r.encoded[:0])
	return r.disk.retryNoSpace(false, func() error {
		_, err := r.file.WriteAt(r.encoded, int64(r.state.Sequence%syncStateCopies)*syncStatePageBytes)
		return err
	})
}
