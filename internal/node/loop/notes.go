package loop

import (
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/shardd/shardd/internal/node/turn"
)

// notesPerSecond bounds the notes of each level that are logged. One failure can touch every shard.
const notesPerSecond = 20

var levels = [...]zapcore.Level{turn.Routine: zap.DebugLevel, turn.News: zap.InfoLevel, turn.Warning: zap.WarnLevel}

// noteLogger logs the node's notes from a goroutine of its own, since a write to a log can block.
type noteLogger struct {
	entries chan entry
	rates   [len(levels)]rate
	running sync.WaitGroup
}

// entry is a note on its way to the log.
type entry struct {
	note turn.Note
	// skipped counts the notes of the same level that were left out before this one.
	skipped int
}

// rate counts the notes of one level in the second that began at since.
type rate struct {
	since           time.Time
	logged, skipped int
}

func startNoteLogger(log *zap.Logger) *noteLogger {
	n := &noteLogger{entries: make(chan entry, 4*notesPerSecond)}
	n.running.Go(func() {
		for e := range n.entries {
			e.write(log)
		}
	})
	return n
}

// add never blocks. It skips a note that is over the rate, or that finds the queue full.
func (n *noteLogger) add(note turn.Note) {
	r := &n.rates[note.Weight]
	if now := time.Now(); now.Sub(r.since) >= time.Second {
		r.since = now
		r.logged = 0
	}
	if r.logged == notesPerSecond || len(n.entries) == cap(n.entries) {
		r.skipped++
		return
	}
	n.entries <- entry{note: note, skipped: r.skipped}
	r.logged++
	r.skipped = 0
}

func (n *noteLogger) stop() {
	close(n.entries)
	n.running.Wait()
}

func (e entry) write(log *zap.Logger) {
	var fields []zap.Field
	if e.note.Shard != 0 {
		fields = append(fields, zap.Uint64("shard", uint64(e.note.Shard)))
	}
	if e.skipped > 0 {
		fields = append(fields, zap.Int("skipped_before", e.skipped))
	}
	log.Log(levels[e.note.Weight], e.note.Text, fields...)
}
