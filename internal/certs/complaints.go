package certs

import (
	"sync"
	"time"

	"go.uber.org/zap"
)

// Within one period each cause is logged once, and only so many causes, since strangers choose their words.
const (
	complaintPeriod = 5 * time.Minute
	maxComplaints   = 16
)

// complaints logs the faults that recur at every dial.
type complaints struct {
	logger *zap.Logger

	mu     sync.Mutex
	since  time.Time
	logged map[string]bool
}

func newComplaints(logger *zap.Logger) *complaints {
	return &complaints{logger: logger, logged: map[string]bool{}}
}

func (c *complaints) warn(message string, cause error, fields ...zap.Field) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.since) > complaintPeriod {
		c.since = time.Now()
		clear(c.logged)
	}
	if key := cause.Error(); !c.logged[key] && len(c.logged) < maxComplaints {
		c.logged[key] = true
		c.logger.Warn(message, append(fields, zap.Error(cause))...)
	}
}
