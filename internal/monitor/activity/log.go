package activity

import (
	"time"

	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// SlowCall is the time from which a call is logged as slow.
	SlowCall = time.Second
	// maxTextBytes is the most that a line shows of any text that a caller has chosen.
	maxTextBytes = 512
)

// Log writes the audit log, as lines of the node's log. Its methods take no values, and quote whatever a caller has chosen
// unless that is plain text. Refusals and slow calls are throttled, since anybody can cause any number of those.
type Log struct {
	out            *zap.Logger
	refusals, slow *throttle
}

// NewLog makes a Log, which its owner must close.
func NewLog(logger *zap.Logger) *Log {
	out := logger.Named("audit")
	return &Log{
		out:      out,
		refusals: newThrottle(out, "refusals of access were left out of the log", refusalLimits),
		slow:     newThrottle(out, "slow calls were left out of the log", slowLimits),
	}
}

// Close logs the counts of the lines that have been left out since they were last logged.
func (l *Log) Close() {
	l.refusals.report()
	l.slow.report()
}

// AdminCall is a call that inspects or changes the cluster itself.
type AdminCall struct {
	Name, Arguments string
	// Failure is why the call has failed, if it has.
	Failure string
	// Minor is for a call that changes nothing, or is one of the many steps of a job that is logged by another. Programs
	// make such calls all the time, so they are logged only at the debug level.
	Minor bool
}

// Administered logs an administrative call.
func (l *Log) Administered(caller Caller, call AdminCall) {
	level := zap.InfoLevel
	if call.Minor {
		level = zap.DebugLevel
	}
	l.out.Log(level, "administrative call",
		fieldsOf(caller, call.Name, optional("arguments", call.Arguments), optional("error", call.Failure))...)
}

// Deleting logs the deletion of a range.
func (l *Log) Deleting(caller Caller, call string, keys meta.Range) {
	l.out.Info("range deletion", fieldsOf(caller, call, text("keys", keys.Words()), text("start", keys.Start), optional("end", keys.End))...)
}

// Refused logs a refusal of access.
func (l *Log) Refused(caller Caller, call, reason string) {
	if l.refusals.allow(caller) {
		l.out.Warn("access refused", fieldsOf(caller, call, text("reason", reason))...)
	}
}

// Slow logs a call that took SlowCall or longer. For a batch it is given how many calls that had, and one of their keys.
func (l *Log) Slow(caller Caller, call string, key []byte, calls int64, took time.Duration) {
	if l.slow.allow(caller) {
		l.out.Warn("slow call", fieldsOf(caller, call, optional("key", string(key)), zap.Int64("calls", calls), zap.Duration("took", took))...)
	}
}

// fieldsOf puts the fields that every line has before some others.
func fieldsOf(caller Caller, call string, others ...zap.Field) []zap.Field {
	return append([]zap.Field{text("user", caller.User), text("address", caller.Address), text("call", call)}, others...)
}

// text makes a field of what a caller may have chosen, so that it stays short and cannot act on a terminal.
func text(name, value string) zap.Field {
	if len(value) > maxTextBytes {
		value = value[:maxTextBytes] + "…"
	}
	if value != "" {
		value = meta.Legible(value)
	}
	return zap.String(name, value)
}

// optional is text for a field that is left out if it is empty.
func optional(name, value string) zap.Field {
	if value == "" {
		return zap.Skip()
	}
	return text(name, value)
}
