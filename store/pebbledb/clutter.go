package pebbledb

import (
	"bytes"
	"time"

	"github.com/shardd/shardd/store"
)

// An overwritten value stays in Pebble's upper levels until a compaction meets it, and scans have to pass it. Pebble compacts
// only as it is written to, so scans that follow a burst of writes would stay slow. The reclaimer therefore compacts a span
// once scans have wasted a fair part of what that costs.

const (
	// A scan is cluttered if it has at least minScanRows rows, and passes more than one hidden value for each clutterShare.
	minScanRows  = 16
	clutterShare = 2
	// bytesPerHidden is how much compaction one hidden value that was passed pays for. It is weighed at each clutterStep of them.
	bytesPerHidden = 512
	clutterStep    = 1 << 16
	// clutterPause keeps a mix of writes and scans from compacting all the time.
	clutterPause = 20 * time.Second
)

// clutter is the account of the cluttered scans since the last compaction for them.
type clutter struct {
	span store.Span
	// hidden counts the values that they passed, of which weighed had been passed when that was last weighed.
	hidden, weighed int64
	notBefore       time.Time
}

// noteScan records how many rows a scan of a span gave, and how many values it passed in all.
func (r *reclaimer) noteScan(span store.Span, rows, passed int) {
	if rows < minScanRows || (passed-rows)*clutterShare <= rows {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	c := &r.clutter
	if time.Now().Before(c.notBefore) {
		return
	}
	c.span = hull(c.span, span)
	c.hidden += int64(passed - rows)
	if c.hidden-c.weighed >= clutterStep {
		c.weighed = c.hidden
		r.clutterTimer.Reset(0)
	}
}

// compactClutter compacts the span of the cluttered scans if they have paid for it.
func (r *reclaimer) compactClutter() {
	if !r.running.TryAcquire(1) {
		return
	}
	defer r.running.Release(1)
	r.mu.Lock()
	c := r.clutter
	r.mu.Unlock()
	if r.ctx.Err() != nil || c.hidden == 0 || c.hidden*bytesPerHidden < r.size(c.span) {
		return
	}
	r.try(c.span, false)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clutter = clutter{notBefore: time.Now().Add(clutterPause)}
}

// hull widens a span, which may be zero, to take in another. It shares no memory with the other.
func hull(span, other store.Span) store.Span {
	if span.Start == nil || bytes.Compare(other.Start, span.Start) < 0 {
		span.Start = bytes.Clone(other.Start)
	}
	if bytes.Compare(other.End, span.End) > 0 {
		span.End = bytes.Clone(other.End)
	}
	return span
}
