package client

import (
	"errors"
	"fmt"
	"sync"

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

// The stages that wait for a disk or for the input, or that give up by themselves.
const (
	StageVerifying Stage = "verifying"
	StageReading   Stage = "reading"
	StageSplitting Stage = "splitting"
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

// tracker keeps a job's progress for any number of goroutines.
type tracker struct {
	report func(Progress)
	mu     sync.Mutex
	Progress
}

func (t *tracker) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if change(); t.report != nil {
		t.report(t.Progress)
	}
}

func (t *tracker) enter(stage Stage) { t.update(func() { t.Stage = stage }) }

func (t *tracker) step() { t.update(func() {}) }

func (t *tracker) count(rows meta.Rows) {
	keys := rows.Count()
	t.update(func() { t.Keys += keys })
}

// errInPart is the error of a job that has changed something.
func errInPart(err error, advice string) error {
	if errors.Is(err, ErrUnknownOutcome) {
		return partial{fmt.Errorf("%w; %s", err, advice)}
	}
	return partial{kv.InPart(err, advice)}
}

// partial is an ErrUnknownOutcome whose message leaves those words out, since its advice says what was done.
type partial struct{ error }

func (p partial) Error() string { return kv.Reason(p.error) }

func (p partial) Unwrap() error { return p.error }
