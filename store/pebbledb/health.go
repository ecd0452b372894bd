package pebbledb

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"go.uber.org/zap"
)

const (
	// A recurring fault is logged at most once in faultInterval, and is over once it has not been seen for that long.
	faultInterval = 10 * time.Second
	// A fault that keeps recurring for faultTimeout stops the node.
	faultTimeout = time.Minute

	damagedAdvice = "it is damaged, so start this node on an empty directory and move its replicas there"
)

// health hears of everything that goes wrong in the engine, and decides when the node must stop. It is Pebble's logger.
type health struct {
	log                       *zap.Logger
	errors, stalls, shortages recurringFault
	reportingStall            atomic.Bool
	// awaitingSpace counts the writes that wait for the disk to have room.
	awaitingSpace atomic.Int64
	// foundDamage is called before the node stops because of damage, and may add to the error.
	foundDamage func(error) error
}

func newHealth(log *zap.Logger, path string) *health {
	log = cmp.Or(log, zap.NewNop()).With(zap.String("data", path))
	return &health{log: log, foundDamage: func(err error) error { return err }}
}

// check stops the node if an action has failed.
func (h *health) check(action string, err error) {
	if err != nil {
		h.stop("a "+action+" failed", err)
	}
}

// stop logs a fatal error. It never returns, whatever hooks the logger has: Pebble would go on to report a lost write as
// done.
func (h *health) stop(what string, err error) {
	advice := "check the disk and its free space, then restart the node"
	if pebble.IsCorruptionError(err) {
		advice = damagedAdvice
		err = h.foundDamage(err)
	}
	h.log.Fatal("stopping, because "+what+" in the data directory; "+advice, zap.Error(err))
	panic(err)
}

func (h *health) Infof(format string, args ...any)  { h.log.Sugar().Debugf(format, args...) }
func (h *health) Errorf(format string, args ...any) { h.log.Sugar().Errorf(format, args...) }
func (h *health) Fatalf(format string, args ...any) {
	h.stop("storage failed", fmt.Errorf(format, args...))
}

func (h *health) listener() *pebble.EventListener {
	return &pebble.EventListener{
		BackgroundError: func(err error) { h.backgroundError(err, time.Now()) },
		DataCorruption: func(info pebble.DataCorruptionInfo) {
			h.stop("a read failed", info.Details)
		},
		WALCreated: func(info pebble.WALCreateInfo) { h.check("write", info.Err) }, // See logFile.
		DiskSlow: func(info pebble.DiskSlowInfo) {
			// Pebble forbids I/O here, and the log may be on the same disk.
			if h.reportingStall.CompareAndSwap(false, true) {
				go func() {
					defer h.reportingStall.Store(false)
					h.diskSlow(info, time.Now())
				}()
			}
		},
	}
}

// backgroundError handles a failed flush or compaction. Damage stops the node at once, and other errors do if they last. It
// can be called thousands of times a second, since Pebble retries without a pause.
func (h *health) backgroundError(err error, now time.Time) {
	if errors.Is(err, pebble.ErrCancelledCompaction) {
		return
	}
	if IsNoSpace(err) {
		h.noSpace(err, now)
		return
	}
	if pebble.IsCorruptionError(err) {
		h.stop("a read failed", err) // DataCorruption does not hear of every damaged blob file.
	}
	lasted, due := h.errors.seen(now)
	if lasted >= faultTimeout {
		h.stop("background writes keep failing", err)
	}
	if due {
		h.log.Error("a background write failed and is being retried; check the disk and its free space", zap.Error(err))
	}
}

// noSpace logs that the disk is full. It never stops the node, which has lost nothing and goes on when there is room.
func (h *health) noSpace(err error, now time.Time) {
	if _, due := h.shortages.seen(now); due {
		h.log.Error("the disk has no space left, and a write waits until it has; free some", zap.Error(err))
	}
}

// diskSlow logs a slow write, and stops the node if the write is stuck. That takes repeated reports, because to a process
// that was paused any write looks stuck once.
func (h *health) diskSlow(info pebble.DiskSlowInfo, now time.Time) {
	if h.awaitingSpace.Load() > 0 {
		return
	}
	lasted, due := h.stalls.seen(now)
	if min(lasted, info.Duration) >= faultTimeout {
		h.stop("a write is stuck", errors.New(info.String()))
	}
	if due {
		h.log.Warn("the disk is slow", zap.String("file", info.Path), zap.Duration("waited", info.Duration))
	}
}

// recurringFault tracks how long one kind of fault has kept recurring, and limits how often it is logged.
type recurringFault struct {
	mu                  sync.Mutex
	began, last, logged time.Time
}

// seen notes one more event. It returns how long they have kept coming, and whether this one is due to be logged.
func (t *recurringFault) seen(now time.Time) (lasted time.Duration, due bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.last) > faultInterval {
		t.began = now
	}
	t.last = now
	due = now.Sub(t.logged) >= faultInterval
	if due {
		t.logged = now
	}
	return now.Sub(t.began), due
}
