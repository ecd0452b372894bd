package client

import (
	"context"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/shardd/shardd/internal/backup"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Stage is what a backup, a restore or an import is doing.
type Stage string

// The stages that wait for the cluster, however long it is silent.
const (
	StagePreparing Stage = "preparing"
	StageCopying   Stage = "copying"
	StageFinishing Stage = "finishing"
)

// The stages that wait for a disk, the input or the output, or that give up by themselves.
const (
	StageVerifying Stage = "verifying"
	StageReading   Stage = "reading"
	StageSplitting Stage = "splitting"
	StageWriting   Stage = "writing"
	StageSyncing   Stage = "syncing"
)

// NeedsCluster reports whether a stage that goes without progress shows that the cluster does not answer.
func (s Stage) NeedsCluster() bool {
	return s == StagePreparing || s == StageCopying || s == StageFinishing
}

// Progress is how far a backup, a restore or an import has got. Each reports at every sign of it, one call at a time,
// to a function that may be nil.
type Progress struct {
	Stage Stage
	// Keys counts those copied or verified, out of Total if that is not 0.
	Keys, Total int64
}

// reportTo adapts a caller's function, which may be nil, to package backup, whose stages have the same names.
func reportTo(report func(Progress)) func(backup.Progress) {
	return func(p backup.Progress) {
		if report != nil {
			report(Progress{Stage: Stage(p.Stage), Keys: p.Keys, Total: p.Total})
		}
	}
}

// Backup describes one.
type Backup struct {
	// ID is random, and Taken is by the clock of the machine that made it.
	ID    string
	Taken time.Time
	// Revision is the snapshot's.
	Revision int64
	// Bytes is the size of its data as stored, which in a stream is compressed.
	Keys, Bytes    int64
	Shards, Grants int
	// Previous is the ID of the backup that an increment follows, and empty for a full backup. An increment's Keys are
	// those that have changed, and Deleted counts the deletions among them.
	Previous string
	Deleted  int64
}

func backupOf(m *backup.Manifest) Backup {
	b := Backup{ID: m.ID, Taken: m.Taken, Revision: int64(m.Revision), Shards: len(m.Parts), Grants: len(m.Grants), Previous: m.Previous}
	b.Keys, b.Bytes = m.Totals()
	for _, part := range m.Parts {
		b.Deleted += part.Deleted
	}
	return b
}

func backupsOf(chain []*backup.Manifest) (all []Backup) {
	for _, m := range chain {
		all = append(all, backupOf(m))
	}
	return all
}

// BackupSource is where a backup is read from: a directory, or a file that holds a stream, by its Name. If Stream is set, it
// is read instead, and Name is only what errors call it. Several streams may follow each other in one source.
// A call whose context ends does not wait for a Read that blocks.
type BackupSource struct {
	Name   string
	Stream io.Reader
}

func sourcesOf(chain []BackupSource) (sources []backup.Source) {
	for _, source := range chain {
		sources = append(sources, backup.Source(source))
	}
	return sources
}

// BackupOption changes what [Admin.Backup] and [Admin.StreamBackup] write.
type BackupOption func(*backupOptions)

type backupOptions struct{ previous *backup.Source }

// IncrementSince makes a backup an increment, which holds only the keys that have been written, deleted or renewed since
// a previous backup, full or not. That one must be finished and from this cluster, or the backup is [ErrInvalid].
// If the cluster no longer has the history since then, it is [ErrCompacted]: take a full backup.
func IncrementSince(previous BackupSource) BackupOption {
	return func(o *backupOptions) { o.previous = new(backup.Source(previous)) }
}

func gatherBackupOptions(options []BackupOption) (gathered backupOptions) {
	for _, option := range options {
		option(&gathered)
	}
	return gathered
}

// Backup writes one snapshot of all keys to a directory on this machine, with their expiries and the cluster's
// settings, grants, bars and boundaries. It holds every write acknowledged before the call, and is synced on return.
// It may take any time, while the cluster serves as usual. If it fails it removes what it wrote.
//
// It is [ErrInvalid] if the directory holds a backup, whole or not, cannot be written to or is a URL; or if a restore into
// the cluster has not finished.
func (a *Admin) Backup(ctx context.Context, dir string, report func(Progress), options ...BackupOption) (Backup, error) {
	return taken(backup.Take(ctx, a.conn, dir, gatherBackupOptions(options).previous, reportTo(report)))
}

// StreamBackup is [Admin.Backup] that writes one compressed stream, and syncs nothing. If it fails, what it wrote cannot be
// taken for a backup. If ctx ends, it does not wait for a Write that blocks.
func (a *Admin) StreamBackup(ctx context.Context, w io.Writer, report func(Progress), options ...BackupOption) (Backup, error) {
	return taken(backup.Stream(ctx, a.conn, w, gatherBackupOptions(options).previous, reportTo(report)))
}

func taken(m *backup.Manifest, err error) (Backup, error) {
	if err != nil {
		return Backup{}, fmt.Errorf("backup: %w", err)
	}
	return backupOf(m), nil
}

// VerifyBackup is [VerifyChain] for the directory or file at a path. It describes the last backup there.
func VerifyBackup(ctx context.Context, path string, report func(Progress)) (Backup, error) {
	chain, err := VerifyChain(ctx, []BackupSource{{Name: path}}, report)
	if err != nil {
		return Backup{}, err
	}
	return chain[len(chain)-1], nil
}

// VerifyChain reads a full backup and the increments that follow it whole, and checks them as a restore would, with no
// cluster. One that is damaged, partial, in a newer format or out of place is [ErrInvalid].
func VerifyChain(ctx context.Context, chain []BackupSource, report func(Progress)) ([]Backup, error) {
	manifests, err := backup.Verify(ctx, sourcesOf(chain), reportTo(report))
	return backupsOf(manifests), kv.Prefixed("verify", err)
}

// Restored is what came of a restore.
type Restored struct {
	// Backup is the last of the chain, and Keys counts the keys that were stored.
	Backup Backup
	Keys   int64
	// Revision is above that of every key that was stored. Unless only a range was restored, the cluster's history now begins there.
	Revision int64
	// Notes says in words which settings were not restored and why, and whose grants were left out or withheld.
	Notes []string
}

// Restore is [Admin.RestoreChain] for the directory or file at a path.
func (a *Admin) Restore(ctx context.Context, path string, report func(Progress)) (Restored, error) {
	return a.RestoreChain(ctx, []BackupSource{{Name: path}}, report)
}

// RestoreChain verifies a full backup and the increments that follow it, all before it changes anything, and loads the
// state of the last into a cluster of any size. A Stream that is not a regular file is kept meanwhile in [os.TempDir].
// The keys get new revisions, above the backup's, and any read or watch from before the end of the restore fails with
// [ErrCompacted]. They keep their expiries, except that holders first get the time to renew that follows an outage.
//
// It lets nobody in. The backup's bars are added, and its grants are left out if it is this cluster's own. Otherwise
// they are withheld until [Admin.Reinstate].
//
// It is [ErrInvalid] if the chain is not sound, or if the cluster holds keys, unless those are from a restore of the
// same chain that did not finish. So after [ErrUnknownOutcome], call it again. Nothing else should write meanwhile.
func (a *Admin) RestoreChain(ctx context.Context, chain []BackupSource, report func(Progress)) (Restored, error) {
	return restored(backup.Restore(ctx, a.conn, sourcesOf(chain), reportTo(report)))
}

// RestoreRange is [Admin.RestoreChain] for only the keys of a range, into a cluster that may be in use. The keys are
// stored as new writes, which watchers see. The other keys, the history, the settings, the grants and the bars stay as they are.
//
// It is [ErrInvalid] if the range holds keys, unless those are from the same restore that did not finish, or if another
// restore has not finished.
func (a *Admin) RestoreRange(ctx context.Context, r Range, chain []BackupSource, report func(Progress)) (Restored, error) {
	return restored(backup.RestoreRange(ctx, a.conn, meta.Range(r), sourcesOf(chain), reportTo(report)))
}

func restored(done backup.Restored, err error) (Restored, error) {
	if err != nil {
		return Restored{}, fmt.Errorf("restore: %w", err)
	}
	return Restored{Backup: backupOf(done.Backup), Keys: done.Keys, Revision: int64(done.Sealed), Notes: done.Notes}, nil
}

// AbandonRestore gives up a restore that has not finished, and reports whether there was one. The keys stay as they
// are, and count from then on as the cluster's own, so [Admin.Status] and [Admin.Backup] no longer mind them.
// Like the end of a restore it ends the history, unless the restore is of a range.
//
// A run that is still alive stores nothing after the call has returned, and fails. So does one that is still verifying
// its backups, though that does not count as unfinished.
func (a *Admin) AbandonRestore(ctx context.Context, report func(Progress)) (abandoned bool, err error) {
	abandoned, err = backup.AbandonRestore(ctx, a.conn, reportTo(report))
	return abandoned, kv.Prefixed("abandon the restore", err)
}

// Import stores any number of rows in bounded memory, much faster than puts would, and counts them. They may come in any
// order, and may be another cluster's [Client.Scan]. Rows replace the keys' values as puts would, the last for a key
// winning, so it is safe to repeat. It is not atomic. It needs only the right to write the keys, and given that of an
// admin it also splits shards ahead of them.
//
// A row keeps its Expires and gets a new revision. The time from its old Revision to its Expires, if it has both, is
// the time to live for a later [Client.Renew].
//
// It stops at a row that cannot be stored, or at an error from rows, having stored all those before. Any failure after
// some were stored is [ErrUnknownOutcome]. It loops over rows in a goroutine of its own, which a failure does not wait for.
func (a *Admin) Import(ctx context.Context, rows iter.Seq2[KV, error], report func(Progress)) (imported int64, err error) {
	imported, err = backup.Import(ctx, a.conn, checkedRows(rows), reportTo(report))
	return imported, kv.Prefixed("import", err)
}

// lastExpiry is the latest expiry that an imported row may have. It is far beyond any time to live, and fits in a meta.Row.
var lastExpiry = time.Date(30000, 1, 1, 0, 0, 0, 0, time.UTC)

// checkedRows checks an import's rows, and gives them the form in which shards load them. Each row is valid until the next.
func checkedRows(rows iter.Seq2[KV, error]) iter.Seq2[meta.Row, error] {
	return func(yield func(meta.Row, error) bool) {
		var key []byte
		for given, err := range rows {
			if err == nil {
				err = checkRow(given)
			}
			key = append(key[:0], given.Key...)
			row := meta.Row{Key: key, Value: given.Value}
			if !given.Expires.IsZero() {
				row.Expires = meta.TimeOf(given.Expires.Add(time.Microsecond - 1))
				row.TTL = timeToLive(meta.Time(given.Revision), row.Expires)
			}
			if !yield(row, err) {
				return
			}
		}
	}
}

func checkRow(row KV) error {
	err := kv.CheckKeyValue(row.Key, row.Value)
	switch {
	case row.IsPrefix:
		err = fmt.Errorf("%w: it stands for a group of keys; scan without a Delimiter", ErrInvalid)
	case !row.Expires.IsZero() && (row.Expires.Unix() <= 0 || row.Expires.After(lastExpiry)):
		err = fmt.Errorf("%w: it cannot expire in the year %d", ErrInvalid, row.Expires.Year())
	case err == nil:
		return nil
	}
	return fmt.Errorf("the row %.100q: %w", row.Key, err)
}

// timeToLive infers a row's time to live from its revision, which is close to the time of its write. That is exact for a
// key that was never renewed or added to. The result is 0 if the revision cannot be a time.
func timeToLive(revision, expires meta.Time) time.Duration {
	const year2020 = 1_577_836_800_000_000
	if revision < year2020 || revision >= expires {
		return 0
	}
	return min(expires.Sub(revision), meta.MaxTTL)
}
