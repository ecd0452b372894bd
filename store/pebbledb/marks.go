package pebbledb

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Pebble takes the first bad record of its manifest or its newest log for a torn write, and a missing log for none at
// all. To tell damage from a crash, the engine keeps outside Pebble how far each of those files was synced.
//
// A log's mark is rewritten after each sync and before that sync is reported, but is not synced itself. So it is exact
// for as long as the page cache lasts, as after a kill, and a lower bound after a power cut. All else is synced.

const (
	// The file has two copies, each in a page of its own. They are written in turn, so that a torn write spares one.
	markCopies    = 2
	markPageBytes = 4 << 10
	// markedLogs is more than can be unflushed, and few enough for a copy to fit in a sector.
	markedLogs = 24
)

// mark says that a file was synced up to a length.
type mark struct {
	File   fileNumber
	Length int64
}

// marks is one copy in the file. It is stored as it stands, little-endian, and followed by its CRC-32C.
type marks struct {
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
	// Manifest is the current one.
	Manifest mark
	// Logs are the latest that were synced, newest first.
	Logs [markedLogs]mark
}

func (m *marks) appendTo(buffer []byte) []byte {
	encoded, _ := binary.Append(buffer, binary.LittleEndian, m) // It fails only for a type without a fixed size.
	return binary.LittleEndian.AppendUint32(encoded, crc32.Checksum(encoded[len(buffer):], castagnoli))
}

// wholeFile has both copies, so that later writes need no space.
func (m *marks) wholeFile() []byte {
	first := m.appendTo(nil)
	return m.appendTo(append(first, make([]byte, markPageBytes-len(first))...))
}

// readMarks returns the newest copy that is intact. If the other is not, that may have been newer by one sync.
func readMarks(dir *directory) (newest marks, bothIntact bool, err error) {
	data, err := readFile(dir.fs, dir.join(marksFile), nil)
	if errors.Is(err, fs.ErrNotExist) {
		return marks{}, false, missing(marksFile)
	}
	if err != nil {
		return marks{}, false, err
	}
	intact := 0
	for page := range slices.Chunk(data, markPageBytes) {
		var m marks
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
		return marks{}, false, damaged(marksFile, "fails its checksum")
	}
	return newest, intact == markCopies, nil
}

// marker keeps the file of marks up to date. It stops the node if it cannot.
type marker struct {
	disk *patientDisk
	boot bootID
	file vfs.File
	// currentManifest is 0 until this run has made one. nextManifest has been synced, and is not yet current.
	currentManifest fileNumber
	nextManifest    mark

	mu      sync.Mutex
	marks   marks
	encoded []byte
}

// open makes durable the marks with which the engine starts.
func (m *marker) open(dir *directory, start marks) (err error) {
	if dir.format < firstMarkedFormat {
		if err := dir.replace(m.disk, marksFile, start.wholeFile()); err != nil {
			return err
		}
	}
	if m.file, err = dir.fs.OpenReadWrite(dir.join(marksFile), vfs.WriteCategoryUnspecified); err != nil {
		return err
	}
	return m.change(func(marks *marks) { *marks = start })
}

// logSynced syncs only the first mark of each log. So a log without a mark holds nothing that was reported as synced.
func (m *marker) logSynced(log mark) {
	m.mu.Lock()
	if m.marks.Logs[0].File == log.File {
		m.marks.Logs[0] = log
		err := m.writeCopy()
		m.mu.Unlock()
		m.disk.health.check("write", err)
		return
	}
	m.mu.Unlock()
	m.mustChange(func(marks *marks) {
		copy(marks.Logs[1:], marks.Logs[:])
		marks.Logs[0] = log
		marks.Boot = m.boot
	})
}

// manifestSynced is called by one goroutine at a time, as is manifestSwitched.
func (m *marker) manifestSynced(manifest mark) {
	if manifest.File == m.currentManifest {
		m.mustChange(func(marks *marks) { marks.Manifest = manifest })
	} else {
		m.nextManifest = manifest
	}
}

// manifestSwitched follows the move of Pebble's own marker file to the manifest that was synced last.
func (m *marker) manifestSwitched() {
	m.currentManifest = m.nextManifest.File
	m.manifestSynced(m.nextManifest)
}

// sync makes the newest log's mark outlast a power cut.
func (m *marker) sync() { m.mustChange(func(*marks) {}) }

func (m *marker) doubtful() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.marks.Doubtful
}

func (m *marker) forgetDoubt() { m.mustChange(func(marks *marks) { marks.Doubtful = false }) }

// noteDamage has the next start read every table, and so refuse the directory. The node is stopping, whatever comes of it.
func (m *marker) noteDamage() { _ = m.change(func(marks *marks) { marks.Damaged = true }) }

// close is told whether Pebble has closed cleanly.
func (m *marker) close(cleanly bool) (err error) {
	if m.file == nil {
		return nil
	}
	if cleanly {
		err = m.change(func(marks *marks) { marks.Closed = true })
	}
	return errors.Join(err, m.file.Close())
}

func (m *marker) mustChange(edit func(*marks)) { m.disk.health.check("write", m.change(edit)) }

// change is durable on return, in both copies. The log's syncs do not wait for it.
func (m *marker) change(edit func(*marks)) error {
	m.mu.Lock()
	edit(&m.marks)
	err := errors.Join(m.writeCopy(), m.writeCopy())
	m.mu.Unlock()
	return errors.Join(err, m.file.SyncData())
}

// writeCopy replaces the older copy. That takes space only on a file system that copies on write.
func (m *marker) writeCopy() error {
	m.marks.Sequence++
	m.encoded = m.marks.appendTo(m.encoded[:0])
	return m.disk.persist(false, func() error {
		_, err := m.file.WriteAt(m.encoded, int64(m.marks.Sequence%markCopies)*markPageBytes)
		return err
	})
}
