package certs

import (
	"sync"
	"time"
)

// Within one period each cause is logged once, and only so many causes, since strangers choose their words.
const (
	warningPeriod = 5 * time.Minute
	maxWarnings   = 16
)

// Logger is what a node's directory needs of a zap.SugaredLogger. Naming that type would link zap into every client.
type Logger interface {
	Infow(message string, keysAndValues ...any)
	Warnw(message string, keysAndValues ...any)
}

// warnings logs the faults that recur at every dial, at a bounded rate. A client's is nil, and logs nothing.
type warnings struct {
	logger Logger

	mu     sync.Mutex
	since  time.Time
	logged map[string]bool
}

// warn logs a cause, unless that cause or too many others have been logged in this period.
func (w *warnings) warn(message string, cause error, keysAndValues ...any) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.since) > warningPeriod {
		w.since = time.Now()
		clear(w.logged)
	}
	if key := cause.Error(); !w.logged[key] && len(w.logged) < maxWarnings {
		w.logged[key] = true
		w.logger.Warnw(message, append(keysAndValues, "error", cause)...)
	}
}
