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

// startupCheck decides whether a data directory is undamaged. It only reads. It runs before Pebble opens the database,
// because Pebble drops what it cannot read and then deletes the evidence.
type startupCheck struct {
	dir     *directory
	options *pebble.Options
	log     *zap.Logger
	// names are the files in Pebble's folder.
	names []string
	state syncState
	// exact says that no sync was reported beyond the sync points, unless the page cache was lost without a reboot.
	exact bool
}

// checkDirectory returns the sync state with which the engine starts, or the damage that the check has proved.
func checkDirectory(dir *directory, options *pebble.Options, boot bootID, log *zap.Logger) (syncState, error) {
	c := &startupCheck{dir: dir, options: options, log: log}
	if err := c.loadSyncState(boot); err != nil {
		return syncState{}, err
	}
	if err := c.checkDatabase(); err != nil {
		return syncState{}, err
	}
	c.state.Closed = false
	c.state.Damaged = false
	return c.state, nil
}

// loadSyncState reads the sync state, and decides whether its sync points are exact or only lower bounds.
func (c *startupCheck) loadSyncState(boot bootID) error {
	found, bothIntact, err := readSyncState(c.dir)
	if c.dir.format < firstSyncStateFormat {
		// Any sync points are from an upgrade that did not finish, and the earlier release may have run since.
		c.state.Doubtful = found.Doubtful
		return nil
	}
	c.state = found
	c.exact = found.Closed || bothIntact && found.Boot.knownToBe(boot)
	return err
}

// hasSyncPoints is false for a directory of format 1, and for one whose first start did not finish.
func (c *startupCheck) hasSyncPoints() bool { return c.state.Logs[0].File != 0 }

// checkDatabase checks each kind of Pebble's files in turn. A database that was never written to has nothing to check.
func (c *startupCheck) checkDatabase() (err error) {
	c.names, err = c.dir.fs.List(c.dir.join(pebbleFolder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !c.hasSyncPoints() && !slices.ContainsFunc(c.names, isDataFile) && !c.holdsLoggedWrites() {
		return nil
	}
	found, err := c.checkMarkerFiles()
	if err != nil {
		return err
	}
	if err := c.checkOptions(found.OptionsFilename); err != nil {
		return err
	}
	manifest, err := c.checkManifest(inPebble(c.dir.fs.PathBase(found.ManifestFilename)))
	if err != nil {
		return err
	}
	checkLogs := c.checkLogsWithoutSyncPoints
	if c.hasSyncPoints() {
		checkLogs = c.checkLogsBySyncPoints
	}
	if err := checkLogs(manifest); err != nil {
		return err
	}
	return c.checkTables(manifest)
}

// holdsLoggedWrites reports whether a database of format 1 has been used. One that was still being created has at most its
// first log. In later formats the sync points answer this, however many logs interrupted starts have left.
func (c *startupCheck) holdsLoggedWrites() bool {
	if c.dir.format >= firstSyncStateFormat {
		return false
	}
	logs := c.logsFrom(0)
	return len(logs) > 1 || len(logs) == 1 && logs[0] != firstLog
}

// checkMarkerFiles requires the marker files that name Pebble's manifest and format. Without them Pebble would take the
// folder for a new database, and its tables for leftovers.
func (c *startupCheck) checkMarkerFiles() (*pebble.DBDesc, error) {
	if len(c.names) == 0 {
		return nil, missing(inPebble("*"))
	}
	found, err := pebble.Peek(c.dir.join(pebbleFolder), c.dir.fs)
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

// checkOptions checks Pebble's OPTIONS file, which has no checksum and holds no data. Pebble would refuse a damaged one too,
// but without naming the file.
func (c *startupCheck) checkOptions(path string) error {
	if path == "" {
		return nil
	}
	text, err := readFile(c.dir.fs, path, nil)
	if err != nil {
		return err
	}
	if err := c.options.CheckCompatibility(c.dir.join(pebbleFolder), string(text)); err != nil {
		return c.dir.refuse(fmt.Sprintf("its file %s is damaged (%q); it holds no data, so delete it and start again",
			inPebble(c.dir.fs.PathBase(path)), err))
	}
	return nil
}

// checkLogsBySyncPoints requires each unflushed log to be readable as far as it was synced, and checks the newest one's
// tail.
func (c *startupCheck) checkLogsBySyncPoints(manifest manifestScan) error {
	for age, synced := range c.state.Logs {
		if synced.File == 0 || synced.File < manifest.oldestLog {
			break
		}
		log, err := c.scanLog(synced.File)
		if err != nil {
			return err
		}
		if log.length < synced.Length {
			return shorterThanSynced(log.name, log.length, synced.Length)
		}
		if age == 0 {
			if err := c.checkTail(log); err != nil {
				return err
			}
		}
	}
	return nil
}

func shorterThanSynced(file string, readable, synced int64) error {
	return damaged(file, "was synced up to byte %d, and can be read only up to byte %d", synced, readable)
}

// checkLogsWithoutSyncPoints checks the logs and the manifest against each other. It relies on Pebble ending each log with a
// trailer before starting the next, and when it closes.
func (c *startupCheck) checkLogsWithoutSyncPoints(manifest manifestScan) (err error) {
	numbers := c.logsFrom(manifest.oldestLog)
	if len(numbers) == 0 {
		c.doubt(logName(manifest.oldestLog), "is missing")
		return nil
	}
	var log logScan
	var written []logScan
	for i, number := range numbers {
		log, err = c.scanLog(number)
		if err != nil {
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
	c.state.Closed = log.ended
	if manifest.torn && log.ended {
		return damaged(manifest.name, "can be read only up to byte %d", manifest.length)
	}
	if manifest.torn {
		c.doubt(manifest.name, "ends in a record that cannot be read")
	}
	if err := c.checkSequence(written, manifest); err != nil {
		return err
	}
	return c.checkTail(log)
}

// checkSequence finds a missing log by the gap that it leaves in the sequence numbers. An ingestion also takes numbers, and
// may log nothing. So a gap is proof only if the manifest has recorded no ingestion that late, and no crash cut one short.
func (c *startupCheck) checkSequence(logs []logScan, manifest manifestScan) error {
	if len(logs) == 0 {
		return nil
	}
	last := logs[0]
	for _, log := range logs[1:] {
		if log.firstSequence > last.nextSequence {
			if c.state.Closed && log.firstSequence > manifest.nextSequence {
				return damaged(log.name, "does not continue from %s, so a log between them is missing", last.name)
			}
			c.doubt(log.name, "does not continue from the log before it")
		}
		last = log
	}
	if c.state.Closed && manifest.nextSequence > last.nextSequence {
		c.doubt(manifest.name, "knows of later writes than any log holds")
	}
	return nil
}

// checkTail judges the end of a log whose last syncs may have no sync point. Even exact sync points may lack those syncs,
// since a volume that is detached and mounted again loses its page cache within one boot. A killed process leaves no chunk
// after the one that it tore, so a later chunk always causes doubt.
func (c *startupCheck) checkTail(log logScan) error {
	if log.syncedPastEnd {
		return damaged(log.name, "was synced past byte %d, and cannot be read from there on", log.length)
	}
	if log.resumes || log.torn && !c.exact {
		c.doubt(log.name, fmt.Sprintf("is torn or damaged at byte %d", log.length))
	}
	return nil
}

// doubt records and logs that synced writes may have been lost. The node starts, with its replicas in doubt.
func (c *startupCheck) doubt(file, what string) {
	c.state.Doubtful = true
	c.log.Warn("a file "+what+", so this node cannot prove that it holds all that it synced; a power cut during a write does that",
		zap.String("file", file))
}

// logsFrom lists the numbers of the logs from oldest on, in ascending order.
func (c *startupCheck) logsFrom(oldest fileNumber) (logs []fileNumber) {
	for _, name := range c.names {
		if number := numberOf(name); filepath.Ext(name) == ".log" && number != 0 && number >= oldest {
			logs = append(logs, number)
		}
	}
	slices.Sort(logs)
	return logs
}

func (c *startupCheck) scanLog(number fileNumber) (logScan, error) {
	name := logName(number)
	file, err := c.dir.fs.Open(c.dir.join(name))
	if err != nil {
		return logScan{}, missingIfAbsent(name, err)
	}
	defer file.Close()
	return scanLog(file, number)
}
