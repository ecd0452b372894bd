package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Stage is what a job is doing. The values are those that client.Stage documents.
type Stage string

const (
	stagePreparing Stage = "preparing"
	stageCopying   Stage = "copying"
	stageFinishing Stage = "finishing"
	stageVerifying Stage = "verifying"
	stageReading   Stage = "reading"
	stageSplitting Stage = "splitting"
	stageWriting   Stage = "writing"
	stageSyncing   Stage = "syncing"
)

// Progress is how far a job (a backup, a verification, a restore or an import) has got.
type Progress struct {
	Stage Stage
	// Keys counts those copied or verified, out of Total if that is not 0.
	Keys, Total int64
}

// tracker keeps a job's progress for any number of goroutines, and reports it one call at a time.
type tracker struct {
	report func(Progress)
	mu     sync.Mutex
	Progress
}

// update reports the progress, after entering a stage unless that is empty, and counting some keys.
func (t *tracker) update(stage Stage, keys int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Stage = cmp.Or(stage, t.Stage)
	t.Keys += keys
	t.report(t.Progress)
}

func (t *tracker) enter(stage Stage)    { t.update(stage, 0) }
func (t *tracker) count(rows meta.Rows) { t.update("", rows.Count()) }

// step reports a sign of life that changes no figure, so that the caller does not take the job for stalled.
func (t *tracker) step() { t.update("", 0) }

// restart sets the count back to 0, for a new stage with its own total.
func (t *tracker) restart(total int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Keys = 0
	t.Total = total
}

// invalid marks an error as one of the job's input, unless it is nil or the job was only stopped.
func invalid(err error) error {
	if err == nil || errors.Is(err, kv.ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", kv.ErrInvalid, err)
}

// errStopped is the error of a job whose context has ended while it waited for a file or a pipe.
func errStopped(ctx context.Context) error {
	return fmt.Errorf("%w: stopped before the end of the backup (%w)", kv.ErrUnavailable, ctx.Err())
}

// errPartlyDone makes an ErrUnknownOutcome of the error of a job that has changed something. The advice says what.
func errPartlyDone(err error, advice string) error {
	if errors.Is(err, kv.ErrUnknownOutcome) {
		return partial{fmt.Errorf("%w; %s", err, advice)}
	}
	return partial{kv.AsUnknownOutcome(err, advice)}
}

// partial is a kv.ErrUnknownOutcome whose message leaves those words out, since its advice says what was done.
type partial struct{ error }

func (p partial) Error() string { return kv.Reason(p.error) }

func (p partial) Unwrap() error { return p.error }
