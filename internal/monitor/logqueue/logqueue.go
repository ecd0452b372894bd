// Package logqueue puts a bounded queue in front of a log, so that a stalled pipe or a slow terminal holds up no call and
// no turn of the node's loop. Lines that find the queue full are dropped, and their count is logged in their place.
package logqueue

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

const (
	// maxBytes is the memory that the waiting lines may take, which is several thousand of them.
	maxBytes = 4 << 20
	// lineBytes and fieldBytes are about what a line and a field take beside their text.
	lineBytes, fieldBytes = 256, 64
	// stallTimeout is how long Sync waits for a log that takes no line.
	stallTimeout = 2 * time.Second
)

// Wrap returns a logger that never waits for the given one, unless a line is to end the process. Its owner must call Sync
// before it exits. A logger that has a queue is returned as it is.
func Wrap(logger *zap.Logger) *zap.Logger {
	return logger.WithOptions(zap.WrapCore(func(out zapcore.Core) zapcore.Core {
		if _, queued := out.(core); queued {
			return out
		}
		return core{Core: out, queue: &queue{out: out}}
	}))
}

// core is a zapcore.Core whose lines go through a queue. The cores that With derives share that queue.
type core struct {
	zapcore.Core
	queue *queue
}

func (c core) With(fields []zap.Field) zapcore.Core {
	return core{Core: c.Core.With(fields), queue: c.queue}
}

func (c core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c core) Write(entry zapcore.Entry, fields []zap.Field) error {
	l := newLine(c.Core, entry, fields)
	c.queue.push(l)
	if l.isLast() {
		return c.Sync()
	}
	return nil
}

// Sync waits until the lines so far have been written, for as long as the log keeps taking them.
func (c core) Sync() error {
	if err := c.queue.flush(); err != nil {
		return err
	}
	return c.Core.Sync()
}

// line is an entry on its way to a core.
type line struct {
	out    zapcore.Core
	entry  zapcore.Entry
	fields []zap.Field
	bytes  int
	// droppedAfter counts the lines that came next and found the queue full.
	droppedAfter int64
}

func newLine(out zapcore.Core, entry zapcore.Entry, fields []zap.Field) *line {
	l := &line{out: out, entry: entry, fields: slices.Clone(fields), bytes: lineBytes + len(entry.Message)}
	for i, field := range l.fields {
		if field.Type == zapcore.StringerType { // Its value may change while the line waits.
			l.fields[i] = zap.String(field.Key, fmt.Sprint(field.Interface))
		}
		l.bytes += fieldBytes + len(l.fields[i].String)
	}
	return l
}

// isLast reports whether the process may end after the line, which then says why.
func (l *line) isLast() bool { return l.entry.Level > zap.ErrorLevel }

// queue has a goroutine that writes its lines, for as long as it has any.
type queue struct {
	out zapcore.Core

	mu sync.Mutex
	// lines begins with the one that is being written.
	lines []*line
	bytes int
	// written counts the lines that have left the queue.
	written int
	// advanced is closed when the next one does. It is nil unless somebody waits for that.
	advanced chan struct{}
}

func (q *queue) push(l *line) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) > 0 && q.bytes+l.bytes > maxBytes && !l.isLast() {
		q.lines[len(q.lines)-1].droppedAfter++
		return
	}
	q.lines = append(q.lines, l)
	q.bytes += l.bytes
	if len(q.lines) == 1 {
		go q.drain(l)
	}
}

// drain writes the queue's lines, from its first, until none is left.
func (q *queue) drain(first *line) {
	for l := first; l != nil; l = q.next() {
		l.out.Check(l.entry, nil).Write(l.fields...)
	}
}

// next removes the line that has been written, and gives the one to write next, if any.
func (q *queue) next() *line {
	q.mu.Lock()
	defer q.mu.Unlock()
	done := q.lines[0]
	q.bytes -= done.bytes
	if q.advanced != nil {
		close(q.advanced)
		q.advanced = nil
	}
	if done.droppedAfter > 0 {
		entry := zapcore.Entry{Level: zap.ErrorLevel, Time: time.Now(), Message: "lines were dropped, as the log was not being read"}
		q.lines[0] = &line{out: q.out, entry: entry, fields: []zap.Field{zap.Int64("count", done.droppedAfter)}}
		return q.lines[0]
	}
	q.lines[0] = nil
	q.lines = q.lines[1:]
	q.written++
	if len(q.lines) == 0 {
		return nil
	}
	return q.lines[0]
}

var errStalled = errors.New("the log is not being read")

// flush waits for the lines that are in the queue now.
func (q *queue) flush() error {
	q.mu.Lock()
	goal := q.written + len(q.lines)
	q.mu.Unlock()
	for advanced := q.shortOf(goal); advanced != nil; advanced = q.shortOf(goal) {
		select {
		case <-advanced:
		case <-time.After(stallTimeout):
			return errStalled
		}
	}
	return nil
}

// shortOf gives nil if so many lines have been written, and otherwise a channel that is closed after the next.
func (q *queue) shortOf(goal int) <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.written >= goal {
		return nil
	}
	if q.advanced == nil {
		q.advanced = make(chan struct{})
	}
	return q.advanced
}
