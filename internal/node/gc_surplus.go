package node

import (
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/quota"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// A weighing visits every replica, so the next waits one more weighEvery for each replicasPerWeighing of them.
	replicasPerWeighing = 10_000
	// forgoFor is how long one call of forgo lasts.
	forgoFor = 2 * time.Second
	// allSurplus is the cutoff of a node that wants no surplus at all.
	allSurplus meta.Time = math.MaxInt64
	// peaksPerHistory is how many peaks of live data are kept for the length of history-max.
	peaksPerHistory = 24
	// A peak counts for 1/peakMargin more. Sizes are sampled and estimated, and the deletion of all keys must still fit.
	peakMargin = 16
)

// surplusBudget bounds the surplus: the history that is older than the history setting, and is kept until history-max.
//
// Each node weighs the surplus of its own replicas. It allows Limits.SurplusBytes, or the peak of its live data within
// history-max if that is more, so that even the deletion of everything can be undone; but never more than its disk can spare.
// If there is too much, its heartbeats name a cutoff: a time through which the oldest must go for the rest to fit.
// A shard's leader goes by the latest cutoff among the shard's nodes.
type surplusBudget struct {
	env
	limits  *Limits
	space   *quota.Local
	index   *replicaIndex
	disk    *diskWriter
	counter *counterClient

	// peaks is stored, since a restart after a large deletion must not cost its history.
	peaks []*wire.LivePeaks_Peak
	// overflow is the cutoff that the last weighing called for, or 0.
	overflow meta.Time
	// contested says that this node or a peer had a cutoff at the last tick.
	contested bool
	// These are in elapsed time.
	weighAt, forgoneUntil time.Duration
}

// cutoff is the time through which this node wants the surplus gone, or 0.
func (b *surplusBudget) cutoff() meta.Time {
	if b.space.ShortOfSpace() || b.clock.Elapsed() < b.forgoneUntil {
		return allSurplus
	}
	return b.overflow
}

// forgo gives up all the surplus for a while.
func (b *surplusBudget) forgo() { b.forgoneUntil = b.clock.Elapsed() + forgoFor }

// allowed is how much surplus a shard may keep.
func (b *surplusBudget) allowed(r *replica) time.Duration {
	most := b.peers.Settings().Surplus()
	if !b.contested {
		return most
	}
	cutoff := b.cutoff()
	for _, id := range r.state.Descriptor.Voters {
		cutoff = max(cutoff, b.peers.SurplusCutoff(id.Node()))
	}
	return min(most, max(b.newestSurplus().Sub(cutoff), 0))
}

// newestSurplus is the time of the latest writes whose history is surplus.
func (b *surplusBudget) newestSurplus() meta.Time {
	length, _ := b.counter.history()
	return b.clock.Time().Add(-length)
}

func (b *surplusBudget) tick() {
	if b.clock.Elapsed() >= b.weighAt && b.clock.Confirmed() {
		weighed := b.weigh()
		b.weighAt = b.clock.Elapsed() + weighEvery*time.Duration(1+weighed/replicasPerWeighing)
	}
	hasCutoff := func(h *wire.HistoryHold) bool { return h.GetSurplusCutoff() != 0 }
	b.contested = b.peers.Settings().Surplus() > 0 && (b.cutoff() != 0 || b.peers.AnySays(hasCutoff))
}

// weigh adds up the node's live data and its surplus, and finds the cutoff at which that fits the budget. It returns
// how many replicas it has visited.
func (b *surplusBudget) weigh() (replicas int) {
	var live int64
	var surplus surplusByAge
	if b.peers.Settings().Surplus() > 0 {
		newest := b.newestSurplus()
		for r := range b.index.all {
			replicas++
			live += r.state.LiveBytes()
			for written, bytes := range r.state.HistoryByTime() {
				if written <= newest {
					surplus.add(newest.Sub(written), written, bytes)
				}
			}
		}
	}
	peak := b.notePeak(live)
	b.overflow = surplus.cutoffFor(min(max(b.limits.SurplusBytes, peak+peak/peakMargin), b.space.SurplusRoom()))
	b.space.WeighSurplus(b.clock.Elapsed(), surplus.total)
	return replicas
}

// notePeak takes the size of the live data, and returns its peak within history-max. A size that is too small to raise the
// budget is not recorded.
func (b *surplusBudget) notePeak(live int64) int64 {
	now, length := b.clock.Uptime(), b.peers.Settings().HistoryMax()
	slot := max(length/peaksPerHistory, weighEvery).Microseconds()
	latest := &wire.LivePeaks_Peak{Bytes: live, Uptime: (int64(now)/slot + 1) * slot}
	b.peaks = slices.DeleteFunc(b.peaks, func(p *wire.LivePeaks_Peak) bool { return meta.Uptime(p.Uptime).Add(length) < now })
	covers := func(p *wire.LivePeaks_Peak) bool { return p.Bytes >= latest.Bytes && p.Uptime >= latest.Uptime }
	if live > b.limits.SurplusBytes && !slices.ContainsFunc(b.peaks, covers) {
		b.peaks = append(slices.DeleteFunc(b.peaks, func(p *wire.LivePeaks_Peak) bool { return p.Bytes <= live }), latest)
		b.disk.journal.PutLivePeaks(&wire.LivePeaks{Peaks: b.peaks})
	}
	if len(b.peaks) == 0 {
		return 0
	}
	return b.peaks[0].Bytes
}

// ageBits is the precision of surplusByAge: the ages in one of its buckets differ by a sixteenth at most.
const ageBits = 4

// surplusByAge is a histogram of history, which finds a cutoff without sorting the periods of thousands of shards.
type surplusByAge struct {
	total int64
	// buckets is youngest first.
	buckets []ageBucket
}

type ageBucket struct {
	bytes  int64
	newest meta.Time
}

func (h *surplusByAge) add(age time.Duration, written meta.Time, bytes int64) {
	ms := uint64(age.Milliseconds())
	exponent := max(bits.Len64(ms)-ageBits-1, 0)
	i := exponent<<ageBits + int(ms>>exponent)
	h.buckets = append(h.buckets, make([]ageBucket, max(i+1-len(h.buckets), 0))...)
	h.buckets[i] = ageBucket{bytes: h.buckets[i].bytes + bytes, newest: max(h.buckets[i].newest, written)}
	h.total += bytes
}

// cutoffFor returns the time through which history must go for the rest to fit a budget, or 0 if all of it fits.
func (h *surplusByAge) cutoffFor(budget int64) meta.Time {
	for _, bucket := range h.buckets {
		budget -= bucket.bytes
		if budget < 0 {
			return bucket.newest
		}
	}
	return 0
}
