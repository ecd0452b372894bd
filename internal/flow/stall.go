package flow

import (
	"context"
	"time"
)

// StallTimer cancels a context when the work under it goes too long without progress. Unlike a deadline, it lets work
// take any time in all. Its methods are safe for concurrent use.
type StallTimer struct {
	timer  *time.Timer
	cancel context.CancelCauseFunc
}

// WithStallTimer derives a context that is cancelled with cause, or with context.Canceled if cause is nil, unless the
// timer is reset or paused within timeout. The caller must call Close when the work is over.
func WithStallTimer(parent context.Context, timeout time.Duration, cause error) (context.Context, *StallTimer) {
	ctx, cancel := context.WithCancelCause(parent)
	return ctx, &StallTimer{timer: time.AfterFunc(timeout, func() { cancel(cause) }), cancel: cancel}
}

// Reset reports progress, and allows timeout for the next step. It also ends a pause.
func (s *StallTimer) Reset(timeout time.Duration) { s.timer.Reset(timeout) }

// Pause stops the timer until the next Reset, for a wait that is not the work's fault, such as for a slow reader.
func (s *StallTimer) Pause() { s.timer.Stop() }

// Close stops the timer and cancels the context.
func (s *StallTimer) Close() {
	s.Pause()
	s.cancel(nil)
}
