package loop

import (
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/shardd/shardd/internal/node"
)

// notesPerSecond bounds the notes of each level that are logged. One failure can touch every shard.
const notesPerSecond = 20

var levels = [...]zapcore.Level{node.Routine: zap.DebugLevel, node.News: zap.InfoLevel, node.Warning: zap.WarnLevel}

// notebook logs the node's notes from a goroutine of its own, since a write to a log can block.
type notebook struct {
	entries chan entry
	rations [len(levels)]ration
	running sync.WaitGroup
}

type entry struct {
	note node.Note
	// skipped counts the notes of the same level that were left out before this one.
	skipped int
}

// ration counts the notes of one level.
type ration struct {
	since           time.Time
	logged, skipped int
}

func startNotebook(log *zap.Logger) *notebook {
	n := &notebook{entries: make(chan entry, 4*notesPerSecond)}
	n.running.Go(func() {
		for e := range n.entries {
			e.write(log)
		}
	})
	return n
}

func (n *notebook) add(note node.Note) {
	r := &n.rations[note.Weight]
	if now := time.Now(); now.Sub(r.since) >= time.Second {
		r.since, r.logged = now, 0
	}
	if r.logged == notesPerSecond || len(n.entries) == cap(n.entries) {
		r.skipped++
		return
	}
	n.entries <- entry{note: note, skipped: r.skipped}
	r.logged, r.skipped = r.logged+1, 0
}

func (n *notebook) stop() {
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
