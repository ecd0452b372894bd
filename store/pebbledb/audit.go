package pebbledb

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"go.uber.org/zap"
)

// audit decides whether a directory is whole. It only reads, and comes before Pebble's own opening,
// which drops what it cannot read and then deletes the evidence.
type audit struct {
	dir    *directory
	tuning *pebble.Options
	log    *zap.Logger
	// names are the files in Pebble's folder.
	names []string
	marks marks
	// exact says that no sync was reported beyond the marks, unless the page cache was lost without a reboot.
	exact bool
}

// auditDirectory returns the marks with which the engine starts, or the damage that it has proved.
func auditDirectory(dir *directory, tuning *pebble.Options, boot bootID, log *zap.Logger) (start marks, err error) {
	a := &audit{dir: dir, tuning: tuning, log: log}
	if err := a.loadMarks(boot); err != nil {
		return marks{}, err
	}
	if a.names, err = dir.fs.List(dir.join(pebbleFolder)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return marks{}, err
	}
	if err := a.checkDatabase(); err != nil {
		return marks{}, err
	}
	a.marks.Closed = false
	a.marks.Damaged = false
	return a.marks, nil
}

func (a *audit) loadMarks(boot bootID) error {
	found, bothIntact, err := readMarks(a.dir)
	if a.dir.format < firstMarkedFormat {
		// Any marks are from an upgrade that did not finish, and the earlier release may have run since.
		a.marks.Doubtful = found.Doubtful
		return nil
	}
	a.marks = found
	a.exact = found.Closed || bothIntact && found.Boot.knownToBe(boot)
	return err
}

// marked is false for a directory of format 1, and for one whose first start did not finish.
func (a *audit) marked() bool { return a.marks.Logs[0].File != 0 }

func (a *audit) checkDatabase() error {
	if !a.marked() && !a.holds(".sst", ".blob") && !a.holdsLoggedWrites() {
		return nil
	}
	found, err := a.checkMarkerFiles()
	if err != nil {
		return err
	}
	if err := a.checkOptions(found.OptionsFilename); err != nil {
		return err
	}
	manifest, err := a.checkManifest(inPebble(a.dir.fs.PathBase(found.ManifestFilename)))
	if err != nil {
		return err
	}
	if a.marked() {
		err = a.checkMarkedLogs(manifest)
	} else {
		err = a.checkUnmarkedLogs(manifest)
	}
	if err != nil {
		return err
	}
	return a.checkTables(manifest)
}

func (a *audit) holds(kinds ...string) bool {
	return slices.ContainsFunc(a.names, func(name string) bool { return slices.Contains(kinds, filepath.Ext(name)) })
}

// holdsLoggedWrites tells a database of format 1 that has been used from one that was being created, which has a single
// log at most. In later formats the marks tell, however many logs interrupted starts have left.
func (a *audit) holdsLoggedWrites() bool {
	if a.dir.format >= firstMarkedFormat {
		return false
	}
	logs := a.logsFrom(0)
	return len(logs) > 1 || len(logs) == 1 && logs[0] != firstLog
}

// checkMarkerFiles keeps Pebble from taking the folder for a new one, and its tables for leftovers.
func (a *audit) checkMarkerFiles() (*pebble.DBDesc, error) {
	if len(a.names) == 0 {
		return nil, missing(inPebble("*"))
	}
	found, err := pebble.Peek(a.dir.join(pebbleFolder), a.dir.fs)
	switch {
	case err != nil:
		return nil, err
	case !found.Exists:
		return nil, missing(inPebble("marker.manifest.*"))
	case found.FormatMajorVersion == pebble.FormatDefault:
		return nil, missing(inPebble("marker.format-version.*"))
	}
	return found, nil
}

// checkOptions names the file for Pebble, which would refuse it without a name. It has no checksum, and no data.
func (a *audit) checkOptions(path string) error {
	if path == "" {
		return nil
	}
	text, err := readFile(a.dir.fs, path, nil)
	if err != nil {
		return err
	}
	if err := a.tuning.CheckCompatibility(a.dir.join(pebbleFolder), string(text)); err != nil {
		return a.dir.refuse(fmt.Sprintf("its file %s is damaged (%q); it holds no data, so delete it and start again",
			inPebble(a.dir.fs.PathBase(path)), err))
	}
	return nil
}

func (a *audit) checkMarkedLogs(manifest manifestScan) error {
	for age, synced := range a.marks.Logs {
		if synced.File == 0 || synced.File < manifest.oldestLog {
			break
		}
		log, err := a.scanLog(synced.File)
		if err != nil {
			return err
		}
		if log.length < synced.Length {
			return cutOff(log.name, log.length, synced.Length)
		}
		if age == 0 {
			if err := a.checkTail(log); err != nil {
				return err
			}
		}
	}
	return nil
}

func cutOff(file string, readable, synced int64) error {
	return damaged(file, "was synced up to byte %d, and can be read only up to byte %d", synced, readable)
}

// checkUnmarkedLogs goes by what the files say of each other. Pebble ends a log before it starts the next, and as it closes.
func (a *audit) checkUnmarkedLogs(manifest manifestScan) error {
	numbers := a.logsFrom(manifest.oldestLog)
	if len(numbers) == 0 {
		a.doubt(logName(manifest.oldestLog), "is missing")
		return nil
	}
	var log logScan
	var written []logScan
	for i, number := range numbers {
		var err error
		if log, err = a.scanLog(number); err != nil {
			return err
		}
		// Only an opening that did not finish leaves a manifest that names a log which never was, and it logs no writes.
		if log.length > trailerBytes && manifest.oldestLog != 0 && numbers[0] != manifest.oldestLog {
			return damaged(logName(manifest.oldestLog), "is missing, or %s has lost its end", manifest.name)
		}
		if !log.ended && i < len(numbers)-1 {
			return damaged(log.name, "is not the newest log, and can be read only up to byte %d", log.length)
		}
		if log.firstSequence != 0 {
			written = append(written, log)
		}
	}
	a.marks.Closed = log.ended
	if manifest.torn && log.ended {
		return damaged(manifest.name, "can be read only up to byte %d", manifest.length)
	}
	if manifest.torn {
		a.doubt(manifest.name, "ends in a record that cannot be read")
	}
	if err := a.checkSequence(written, manifest); err != nil {
		return err
	}
	return a.checkTail(log)
}

// checkSequence finds a missing log by the sequence numbers that it took. An ingestion also takes some, and may log
// nothing. So a gap is proof only if the manifest has recorded no ingestion that late, and no crash cut one short.
func (a *audit) checkSequence(logs []logScan, manifest manifestScan) error {
	if len(logs) == 0 {
		return nil
	}
	last := logs[0]
	for _, log := range logs[1:] {
		if log.firstSequence > last.nextSequence {
			if a.marks.Closed && log.firstSequence > manifest.nextSequence {
				return damaged(log.name, "does not continue from %s, so a log between them is missing", last.name)
			}
			a.doubt(log.name, "does not continue from the log before it")
		}
		last = log
	}
	if a.marks.Closed && manifest.nextSequence > last.nextSequence {
		a.doubt(manifest.name, "knows of later writes than any log holds")
	}
	return nil
}

// checkTail judges the end of a log whose last syncs may have no mark. Even exact marks may lack them, since a volume
// that is detached and mounted again loses its page cache within one boot. A kill leaves no chunk after the one it tore.
func (a *audit) checkTail(log logScan) error {
	if log.syncedPastEnd {
		return damaged(log.name, "was synced past byte %d, and cannot be read from there on", log.length)
	}
	if log.resumes || log.torn && !a.exact {
		a.doubt(log.name, fmt.Sprintf("is torn or damaged at byte %d", log.length))
	}
	return nil
}

func (a *audit) doubt(file, what string) {
	a.marks.Doubtful = true
	a.log.Warn("a file "+what+", so this node cannot prove that it holds all that it synced; a power cut during a write does that",
		zap.String("file", file))
}

// logsFrom ascend.
func (a *audit) logsFrom(oldest fileNumber) (logs []fileNumber) {
	for _, name := range a.names {
		if number := numberOf(name); filepath.Ext(name) == ".log" && number != 0 && number >= oldest {
			logs = append(logs, number)
		}
	}
	slices.Sort(logs)
	return logs
}

func (a *audit) scanLog(number fileNumber) (logScan, error) {
	name := logName(number)
	file, err := a.dir.fs.Open(a.dir.join(name))
	if errors.Is(err, fs.ErrNotExist) {
		return logScan{}, missing(name)
	}
	if err != nil {
		return logScan{}, err
	}
	defer file.Close()
	return scanLog(file, number)
}
