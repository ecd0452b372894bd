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

// warnings logs the faults that recur at every dial. A client's is nil, and logs nothing.
type warnings struct {
	logger Logger

	mu     sync.Mutex
	since  time.Time
	logged map[string]bool
}

func newWarnings(logger Logger) *warnings {
	return &warnings{logger: logger, logged: map[string]bool{}}
}

func (c *warnings) warn(message string, cause error, keysAndValues ...any) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.since) > warningPeriod {
		c.since = time.Now()
		clear(c.logged)
	}
	if key := cause.Error(); !c.logged[key] && len(c.logged) < maxWarnings {
		c.logged[key] = true
		c.logger.Warnw(message, append(keysAndValues, "error", cause)...)
	}
}
