package node

import (
	"bytes"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/shard"
)

// forecast is which of an operation's writes need a revision.
type forecast struct {
	// generation is that of the shard for which it was made, or 0 if it is yet to be made.
	generation meta.Generation
	// changes has one for each write, or is nil if all need a revision.
	changes []bool
	// running says that a job is making it.
	running bool
}

// revisions is how many an operation needs.
func (op *writeOp) revisions() (count int) {
	if op.forecast.changes == nil {
		return len(op.GetWrites().Writes)
	}
	for _, changes := range op.forecast.changes {
		if changes {
			count++
		}
	}
	return count
}

// hasForecast reports whether an operation has a forecast that holds for a shard. It makes one if that needs no job.
func (op *writeOp) hasForecast(state *shard.State) bool {
	unsure := func(write *api.Write) bool { return !state.SurelyChanges(write) }
	generation := state.Descriptor.Generation
	if op.forecast.generation != generation && !op.forecast.running && !slices.ContainsFunc(op.GetWrites().Writes, unsure) {
		op.forecast = forecast{generation: generation}
	}
	return op.forecast.generation == generation
}

// forecastLateness takes the revisions from decisions that have missed their deadlines. The forecast went by the shard's
// uptime, which is only that of its last entry.
func (op *writeOp) forecastLateness(now meta.Uptime) {
	for i, write := range op.GetWrites().Writes {
		if write.Kind == api.Write_DECIDE && meta.Uptime(write.Attempt.Deadline) < now && op.forecast.changes != nil {
			op.forecast.changes[i] = false
		}
	}
}

// maxTwinSearch is the most operations among which twins are looked for. Exact revisions are promised only to a lone caller.
const maxTwinSearch = 8

// awaitsTwin reports whether a waiting operation has a write of which another sending is ahead of it, and yet to be applied.
// Only one of the two can change anything, and the dedup record has yet to say so. It then drops the operation's forecast.
// Twins come about when a caller follows a new leader, while the old one still coordinates its transaction.
func (c *calls) awaitsTwin(position int) bool {
	op := c.writes[position]
	if position+len(c.numbering)+len(c.proposed) > maxTwinSearch || len(op.GetWrites().Writes) > maxTwinSearch {
		return false
	}
	isTwin := func(other *writeOp) bool { return other.sharesWriteWith(op) }
	inEntry := func(p proposal) bool { return len(p.writes) <= maxTwinSearch && slices.ContainsFunc(p.writes, isTwin) }
	found := slices.ContainsFunc(c.writes[:position], isTwin) || slices.ContainsFunc(c.numbering, isTwin) || slices.ContainsFunc(c.proposed, inEntry)
	if found {
		op.forecast.generation = 0
	}
	return found
}

// sharesWriteWith reports whether two small operations have a client's write in common.
func (op *writeOp) sharesWriteWith(other *writeOp) bool {
	own, others := op.GetWrites(), other.GetWrites()
	return len(own.Writes) <= maxTwinSearch && slices.ContainsFunc(own.Writes, func(a *api.Write) bool {
		session, sequence := nameOf(own, a)
		return len(session) > 0 && slices.ContainsFunc(others.Writes, func(b *api.Write) bool {
			otherSession, otherSequence := nameOf(others, b)
			return sequence == otherSequence && bytes.Equal(session, otherSession)
		})
	})
}

// nameOf gives the session and the sequence number by which a write applies once. A decision has those of its transaction.
func nameOf(batch *api.Writes, write *api.Write) ([]byte, meta.Sequence) {
	if origin := write.Attempt.GetOrigin(); origin != nil {
		return origin.Session, meta.Sequence(origin.Write.GetSequence())
	}
	return batch.Session, meta.Sequence(write.Sequence)
}

// forecastJob is the forecasts that one job makes, after it has applied its entries.
type forecastJob struct {
	ops       []*writeOp
	forecasts []forecast
}

// takeForecasts gives the waiting writes that need a job for their forecast. A leader that is unsettled could not use one.
func (n *numberer) takeForecasts(r *replica) (job forecastJob) {
	if r.calls == nil || !n.counter.numbers(r) || !r.logSettled() {
		return job
	}
	size := 0
	for i, op := range r.calls.writes {
		if size >= n.limits.EntryBytes || r.calls.awaitsTwin(i) {
			break
		}
		size += op.size
		if !op.hasForecast(&r.state) && !op.forecast.running {
			op.forecast.running = true
			job.ops = append(job.ops, op)
		}
	}
	return job
}

// run is on a worker.
func (j *forecastJob) run(m *shard.Machine) {
	if len(j.ops) == 0 {
		return
	}
	batches := make([]*api.Writes, len(j.ops))
	for i, op := range j.ops {
		batches[i] = op.GetWrites()
	}
	generation := m.State().Descriptor.Generation
	for i, batch := range shard.Logged(batches) {
		changes := shard.Forecast(m, batch)
		for k, write := range batches[i].Writes {
			changes[k] = changes[k] || write.NeedsRevision
		}
		j.forecasts = append(j.forecasts, forecast{generation: generation, changes: changes})
	}
}

func (j *forecastJob) finish() {
	for i, made := range j.forecasts {
		j.ops[i].forecast = made
	}
}
