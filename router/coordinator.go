package router

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// A node's router coordinates a transaction over several shards, one attempt for each errand:
//
//	prepare the other shards' parts ──► decide, with the anchor's part ──► answer; resolve ──► forget
//
// Each step is a write that applies once and has one answer, whoever leads the shard by then. A coordinator keeps nothing
// that matters: what it leaves undone, the shards have settled once the attempt's deadline has passed.
//
// An attempt that meets a lock gives up, unless it is older than the lock's. Then it asks again, until its deadline.

const (
	// An attempt has basePatience, and more for its size. Dead coordinators hold keys for that long.
	basePatience       = time.Second
	patiencePerByte    = 200 * time.Nanosecond
	patiencePerOp      = 20 * time.Microsecond
	maxPatienceDoubles = 3
	// settlePatience is how long the steps after the prepares may take, before they are left to the shards.
	settlePatience = 5 * time.Second
)

var errPatience = errors.New("out of time")

// attempt is one errand's progress.
type attempt struct {
	d      *Dispatcher
	errand *Call
	// record gathers the prepared spans, their verdict, and in the end the outcome.
	record *api.Attempt
	// anchored is the anchor's part.
	anchored *api.Transaction
	// obstacle is the answer for the client if the attempt has to be given up.
	obstacle *api.Result
	// shortage is the error of a prepare that a full disk has refused.
	shortage error

	steps   []*Call
	running int
	// pause is the bound of the last wait for a lock.
	pause time.Duration
	// next follows when no step is running, and timer cancels the steps.
	next  func()
	timer *timer
}

func (d *Dispatcher) beginErrand(call *Call) {
	a := &attempt{d: d, errand: call}
	if overdue := call.Task.Overdue; overdue != nil {
		a.record = &api.Attempt{
			Id: overdue.Id, PrimaryKey: overdue.PrimaryKey, Deadline: overdue.Deadline,
			Prepared: overdue.Prepared, Commit: overdue.Commit, CommitTime: overdue.CommitTime, Otherwise: overdue.Otherwise,
		}
		a.settle()
		return
	}
	coordinate := call.Task.Coordinate
	whole := coordinate.Writes.Writes[0]
	patience := basePatience + time.Duration(whole.SizeVT())*patiencePerByte + time.Duration(meta.Operations(whole.Transaction))*patiencePerOp
	patience <<= min(coordinate.Late, maxPatienceDoubles)
	id := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, d.rand.Uint64()), d.rand.Uint64())
	a.record = &api.Attempt{Id: id, PrimaryKey: whole.Key, Deadline: int64(call.Task.Uptime.Add(patience)), FirstSentUptime: whole.FirstSentUptime, Verdict: &api.Verdict{}}
	// This node's clock has passed all that the client has seen. The decision must too, even if another leader makes it.
	a.record.PreparedAt = int64(call.Task.Now)
	a.phase(patience, func() { a.prepare(meta.WithLinks(whole.Transaction)) }, a.decide)
}

// phase starts some steps, and goes on when they and any that they lead to have finished or run out of time.
func (a *attempt) phase(patience time.Duration, start, next func()) {
	a.steps, a.next = nil, next
	if start(); a.running == 0 {
		next()
		return
	}
	a.timer = a.d.timers.set(a.d.now+patience, func() {
		for _, step := range a.steps {
			a.d.cancel(step, errPatience)
		}
	})
}

func (a *attempt) step(key string, change Change, then func(*Call)) {
	a.running++
	a.steps = append(a.steps, a.d.spawn(&Call{Kind: Write, Key: key, Change: change}, func(step *Call) {
		then(step)
		if a.running--; a.running == 0 {
			a.d.timers.stop(a.timer)
			a.next()
		}
	}))
}

// putOffLastStep keeps an attempt that waits for a lock from filling the shard's log.
func (a *attempt) putOffLastStep() {
	a.pause = min(max(2*a.pause, minLockPause), maxLockPause)
	step := a.steps[len(a.steps)-1]
	step.hindrance = &hindrance{pause: a.pause, reason: lockedReason}
	a.d.putOff(step)
}

// name is the fields that every step carries.
func (a *attempt) name() *api.Attempt {
	return &api.Attempt{Id: a.record.Id, PrimaryKey: a.record.PrimaryKey, Deadline: a.record.Deadline, FirstSentUptime: a.record.FirstSentUptime}
}

// prepare cuts a part along the map. It keeps the anchor's piece, which needs no locks, for the decision.
func (a *attempt) prepare(part *api.Transaction) {
	for part != nil {
		keys, rest, more := a.d.routes.cut(meta.Reach(part), false)
		piece := part
		if part = nil; more {
			piece, part = meta.Part(piece, keys), meta.Part(piece, rest)
		}
		if a.anchored == nil && keys.Contains(string(a.record.PrimaryKey)) {
			a.anchored = piece
			continue
		}
		a.step(keys.Start, Change{Kind: api.Write_PREPARE, Transaction: piece, attempt: a.name()}, a.prepared)
	}
}

func (a *attempt) prepared(step *Call) {
	piece, r := step.Change.Transaction, a.record
	outcome, claimed := step.Result.GetOutcome(), step.Result.GetVerdict().GetOldest()
	// Without an answer it may be locked too, and a claim that is given up must be released.
	if step.Err != nil || outcome == api.Outcome_OK || claimed && a.obstacle != nil {
		r.Prepared = append(r.Prepared, meta.Reach(piece).Proto())
	}
	switch {
	case errors.Is(step.Err, ErrNoSpace):
		a.shortage = step.Err
	case step.Err != nil:
		a.obstacle = lateBecause(step.Err)
	case outcome == api.Outcome_STRADDLES && a.obstacle == nil:
		a.prepare(piece)
	case claimed && a.obstacle == nil:
		a.prepare(piece)
		a.putOffLastStep()
	case outcome == api.Outcome_LOCKED && a.obstacle == nil:
		a.obstacle = step.Result
	default:
		r.PreparedAt = max(r.PreparedAt, step.Result.Revision)
		r.Verdict.Deletions += step.Result.Deletions
		r.Verdict.Failed = r.Verdict.Failed || step.Result.Verdict.GetFailed()
		r.Verdict.Faults = append(r.Verdict.Faults, step.Result.Verdict.GetFaults()...)
	}
}

func lateBecause(err error) *api.Result { return endedBy(err, api.Outcome_LATE) }

// endedBy passes on only a step's reason. What became of it is no concern of the client's, whose transaction has not committed.
func endedBy(err error, outcome api.Outcome) *api.Result {
	reason := err.Error()
	if failure, ok := errors.AsType[*Failure](err); ok {
		reason = failure.Reason
	}
	return &api.Result{Outcome: outcome, Reason: reason}
}

// decide is asked even when a condition is known to be false, for the cause may be another attempt at the same transaction.
// So it is when a disk is full: an earlier attempt may have committed.
func (a *attempt) decide() {
	if a.obstacle != nil {
		a.conclude(a.obstacle)
		return
	}
	writes, r := a.errand.Task.Coordinate.Writes, a.record
	whole, decision := writes.Writes[0], a.name()
	slices.SortFunc(r.Prepared, func(x, y *api.Span) int { return slices.Compare(x.Start, y.Start) })
	decision.Prepared, decision.PreparedAt = slices.Clone(r.Prepared), r.PreparedAt
	decision.Verdict = &api.Verdict{Failed: r.Verdict.Failed, Faults: firstFaults(r.Verdict.Faults), Deletions: r.Verdict.Deletions}
	decision.Origin = &api.Origin{
		Session: writes.Session, LowestAwaited: writes.LowestAwaited, Fingerprint: writes.Fingerprint,
		Write: &api.OriginWrite{Sequence: whole.Sequence, FirstSentUptime: whole.FirstSentUptime, FirstSent: whole.FirstSent, Key: whole.Key},
	}
	var answer *Call
	change := Change{Kind: api.Write_DECIDE, Transaction: a.anchored, attempt: decision, noSpace: a.shortage != nil}
	a.phase(settlePatience, func() {
		a.step(string(r.PrimaryKey), change, func(step *Call) { answer = step })
	}, func() { a.decided(answer) })
}

// firstFaults keeps one for each branch.
func firstFaults(faults []*api.Fault) (first []*api.Fault) {
	for _, fault := range faults {
		if len(first) == 0 || len(first) == 1 && first[0].Otherwise != fault.Otherwise {
			first = append(first, fault)
		}
	}
	return first
}

func (a *attempt) decided(step *Call) {
	switch result := step.Result; {
	case errors.Is(step.Err, ErrUnknownOutcome):
		a.d.finish(a.errand)
	case errors.Is(step.Err, ErrNoSpace):
		a.conclude(endedBy(cmp.Or(a.shortage, step.Err), api.Outcome_NO_SPACE))
	case step.Err != nil:
		a.conclude(lateBecause(step.Err))
	case result.Outcome == api.Outcome_STRADDLES:
		part := a.anchored
		a.anchored = nil
		a.phase(basePatience, func() { a.prepare(part) }, a.decide)
	case result.Verdict.GetOldest():
		a.decide()
		a.putOffLastStep()
	case result.Outcome == api.Outcome_LATE:
		a.conclude(&api.Result{Outcome: api.Outcome_LATE, Reason: "the transaction's shards were too slow to commit it; see shardctl status"})
	default:
		if !result.Verdict.GetRecalled() && meta.Commits(result.Outcome, a.anchored) {
			a.record.Commit, a.record.Otherwise = result.Revision, result.Outcome != api.Outcome_OK
			a.record.CommitTime = result.Time
		}
		answer := &api.Result{Outcome: result.Outcome, Revision: result.Revision, Time: result.Time, Deletions: result.Deletions}
		if faults := result.Verdict.GetFaults(); len(faults) > 0 {
			answer.Verdict = &api.Verdict{Faults: faults}
		}
		a.conclude(answer)
	}
}

// conclude answers at once. Whoever then reads a key that is still locked waits for it.
func (a *attempt) conclude(result *api.Result) {
	a.errand.Result = result
	a.d.finish(a.errand)
	a.errand = nil
	a.deliver(func() {})
}

// settle finishes an overdue attempt: a decision knows its outcome, and a lock asks the anchor.
func (a *attempt) settle() {
	done := func() { a.d.finish(a.errand) }
	if a.record.Commit != 0 {
		a.deliver(done)
		return
	}
	var answer *Call
	a.phase(settlePatience, func() {
		a.step(string(a.record.PrimaryKey), Change{Kind: api.Write_INQUIRE, attempt: a.name()}, func(step *Call) { answer = step })
	}, func() {
		if answer.Err != nil {
			done()
			return
		}
		a.record.Commit, a.record.Otherwise = answer.Result.Revision, answer.Result.Outcome == api.Outcome_CONDITION_FAILED
		a.record.CommitTime = answer.Result.Time
		a.phase(settlePatience, func() { a.resolve(a.record.Prepared) }, done)
	})
}

// deliver takes the outcome to every prepared span, and then lets the anchor forget it.
func (a *attempt) deliver(done func()) {
	a.obstacle = nil
	a.phase(settlePatience, func() { a.resolve(a.record.Prepared) }, func() {
		a.phase(settlePatience, func() {
			if a.record.Commit != 0 && a.obstacle == nil && len(a.record.Prepared) > 0 {
				a.step(string(a.record.PrimaryKey), Change{Kind: api.Write_FORGET, attempt: a.name()}, func(*Call) {})
			}
		}, done)
	})
}

func (a *attempt) resolve(spans []*api.Span) {
	for _, span := range spans {
		for keys := range a.d.routes.pieces(meta.RangeFrom(span)) {
			outcome := a.name()
			outcome.Prepared, outcome.Commit, outcome.Otherwise = []*api.Span{keys.Proto()}, a.record.Commit, a.record.Otherwise
			outcome.CommitTime = a.record.CommitTime
			a.step(keys.Start, Change{Kind: api.Write_RESOLVE, attempt: outcome}, func(step *Call) {
				if step.Err != nil {
					a.obstacle = lateBecause(step.Err)
				} else if step.Result.Outcome == api.Outcome_STRADDLES && a.obstacle == nil {
					a.resolve(outcome.Prepared)
				}
			})
		}
	}
}
