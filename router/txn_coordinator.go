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

// A transaction over several shards commits by two-phase commit, much as in Percolator. The client sends it to the leader
// of its primary key, and the router of that node coordinates one attempt:
//
//	PREPARE  Each other shard checks the conditions of its part, and locks the part's keys.
//	DECIDE   The primary key's shard runs its own part, which needs no locks, and stores the commit record.
//	         This is the commit point, and the client is answered.
//	RESOLVE  Each prepared shard resolves its locks: it makes their writes if the attempt committed, and releases them.
//	FORGET   The primary key's shard drops the commit record.
//
// Each step is a write that applies once and has one answer, whoever leads the shard by then. Package shard applies them.
//
// The coordinator stores nothing. An attempt can commit only until its deadline, and a shard that still has a lock or a
// commit record after the deadline has its own node's router finish the work: see resolveOverdue.
//
// Deadlock is prevented by wait-die. An attempt that meets a lock aborts, unless its transaction is older than all those in
// its way. The shard then reserves the keys for the attempt, which asks again until its deadline.
//
// An attempt does not hold locks while it waits for a shard that is down. It aborts as soon as that shows, and from then on
// the node's attempts prepare that shard first, and lock nothing elsewhere until it has answered.

const (
	// An attempt's deadline is baseTimeout away, and more for its size. A dead coordinator's locks last that long.
	baseTimeout     = time.Second
	timeoutPerByte  = 200 * time.Nanosecond
	timeoutPerOp    = 20 * time.Microsecond
	timeoutPerShard = 4 * time.Millisecond
	// The timeout doubles for each earlier attempt that missed its deadline, up to maxTimeoutDoublings times.
	maxTimeoutDoublings = 3
	// phaseTimeout is how long each phase after the prepares may take, before the rest is left to the shards.
	phaseTimeout = 5 * time.Second
)

// coordinator runs one coordinator task. The work goes in phases, each a set of steps that run at the same time.
type coordinator struct {
	phases

	// call and op are the task. They are nil once the client has been answered.
	call *Call
	op   *CoordinateOp
	// attempt gathers the prepared spans, their verdict, and in the end the outcome.
	attempt *api.Attempt
	// primaryPart is the part of the transaction in the primary key's shard.
	primaryPart *api.Transaction
	// abort is the answer for the client, once a prepare has shown that the attempt must be given up.
	abort *api.Result
	// noSpace is the error of a prepare that a full disk has refused.
	noSpace error
	// unresolved says that some shard may still have the attempt's locks.
	unresolved bool
}

// coordinate starts a coordinator for a call of a CoordinateOp.
func coordinate(s *sender, queue *attemptQueue, call *Call, op *CoordinateOp) {
	s.calls.start(call)
	c := &coordinator{phases: phases{sender: s}, call: call, op: op}
	switch writes := op.Task.Coordinate.GetWrites(); {
	case op.Task.Overdue != nil:
		c.resolveOverdue(op.Task.Overdue)
	case isWide(writes.Writes[0].Transaction, s.routes):
		c.queue = queue
		queue.add(c, meta.SessionID(writes.Session))
	default:
		c.begin(0)
	}
}

// begin starts an attempt that has waited for its turn for some time. Its deadline counts from now.
func (c *coordinator) begin(waited time.Duration) {
	task, random := c.op.Task, c.calls.rand
	whole := task.Coordinate.Writes.Writes[0]
	size, ops := time.Duration(whole.SizeVT()), time.Duration(meta.Operations(whole.Transaction))
	timeout := baseTimeout + size*timeoutPerByte + ops*timeoutPerOp
	if c.queue != nil {
		for range c.routes.parts(whole.Transaction) {
			timeout += timeoutPerShard // A wide attempt's shards take their steps a few at a time.
		}
	}
	timeout <<= min(task.Coordinate.Late, maxTimeoutDoublings)
	c.attempt = &api.Attempt{
		Id:         binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, random.Uint64()), random.Uint64()),
		PrimaryKey: whole.Key, Deadline: int64(task.Uptime.Add(waited + timeout)),
		FirstSentUptime: whole.FirstSentUptime, Verdict: &api.Verdict{},
	}
	// The commit's revision must be above PreparedAt. That starts at this node's HLC, which has passed every revision that the
	// client has seen, and each prepare's revision raises it. The leader that takes the DECIDE moves its HLC past it first.
	c.attempt.PreparedAt = int64(task.Now)
	c.patience = untilStalled
	c.runPhase(timeout, func() { c.prepareStalledFirst(meta.WithLinks(whole.Transaction)) }, c.decide)
}

// askPrimary runs a phase of one step in the primary key's shard, and calls next once the phase is over.
func (c *coordinator) askPrimary(change Change, next func(*api.Result, error)) {
	c.runPhase(phaseTimeout,
		func() { c.sendStep(string(c.attempt.PrimaryKey), change, func(*api.Result, error) {}) },
		func() { next(c.steps[0].Answer(), c.steps[0].Err) })
}

// identity is the fields of the attempt that every step carries.
func (c *coordinator) identity() *api.Attempt {
	a := c.attempt
	return &api.Attempt{Id: a.Id, PrimaryKey: a.PrimaryKey, Deadline: a.Deadline, FirstSentUptime: a.FirstSentUptime}
}

// prepareStalledFirst prepares a whole transaction. If one of its shards has stalled, the others wait for that one's answer.
// So they do for keys without a route, which may have none because all their replicas are down.
func (c *coordinator) prepareStalledFirst(whole *api.Transaction) {
	var pieces []*api.Transaction
	stalled := -1
	for keys, piece := range c.routes.parts(whole) {
		if c.keepIfPrimary(keys, piece) {
			continue
		}
		if r := c.routes.find(position{key: keys.Start}); r == nil || r.stalled {
			stalled = len(pieces)
		}
		pieces = append(pieces, piece)
	}
	sendAll := func() {
		for _, piece := range pieces {
			c.sendPrepare(piece, func() {})
		}
	}
	if stalled < 0 {
		sendAll()
		return
	}
	first := pieces[stalled]
	pieces = slices.Delete(pieces, stalled, stalled+1)
	c.sendPrepare(first, func() {
		switch {
		case c.abort != nil:
		case c.queue != nil && c.queue.overfull():
			// The queue let the attempt in for the weight of one step. Its next try waits for room for them all.
			c.abort = sentBack()
		default:
			sendAll()
		}
	})
}

// prepare cuts a part of the transaction along the route map, and sends a PREPARE for each piece.
func (c *coordinator) prepare(part *api.Transaction) {
	for keys, piece := range c.routes.parts(part) {
		if !c.keepIfPrimary(keys, piece) {
			c.sendPrepare(piece, func() {})
		}
	}
}

// keepIfPrimary keeps a piece for decide if its range has the primary key, and reports whether it did.
func (c *coordinator) keepIfPrimary(keys meta.Range, piece *api.Transaction) bool {
	primary := c.primaryPart == nil && keys.Contains(string(c.attempt.PrimaryKey))
	if primary {
		c.primaryPart = piece
	}
	return primary
}

// sendPrepare sends the PREPARE of a piece, and calls then once its answer has been taken in.
func (c *coordinator) sendPrepare(piece *api.Transaction, then func()) {
	change := Change{Kind: api.Write_PREPARE, Transaction: piece, attempt: c.identity()}
	c.sendStep(meta.Reach(piece).Start, change, func(result *api.Result, err error) {
		c.prepared(piece, result, err)
		then()
	})
}

// prepared takes in the answer to the PREPARE of a piece.
func (c *coordinator) prepared(piece *api.Transaction, result *api.Result, err error) {
	a := c.attempt
	outcome, reserved := result.GetOutcome(), result.GetVerdict().GetOldest()
	// A piece without an answer may be locked too, and an attempt that aborts must release its reservations.
	if err != nil || outcome == api.Outcome_OK || reserved && c.abort != nil {
		a.Prepared = append(a.Prepared, meta.Reach(piece).Proto())
	}
	switch {
	case errors.Is(err, ErrNoSpace):
		c.noSpace = err
	case err != nil:
		c.abort = abortedBy(err, api.Outcome_LATE)
	case outcome == api.Outcome_STRADDLES && c.abort == nil: // The shard has split, so the piece is cut again.
		c.prepare(piece)
	case reserved && c.abort == nil: // The older transaction waits.
		c.prepare(piece)
		c.delayLastStep()
	case outcome == api.Outcome_LOCKED && c.abort == nil: // The younger transaction dies.
		c.abort = result
	default:
		a.PreparedAt = max(a.PreparedAt, result.Revision)
		a.Verdict.Deletions += result.Deletions
		a.Verdict.Failed = a.Verdict.Failed || result.Verdict.GetFailed()
		a.Verdict.ThenChanges = a.Verdict.ThenChanges || result.Verdict.GetThenChanges()
		a.Verdict.OtherwiseChanges = a.Verdict.OtherwiseChanges || result.Verdict.GetOtherwiseChanges()
		a.Verdict.Faults = append(a.Verdict.Faults, result.Verdict.GetFaults()...)
	}
}

// abortedBy is the client's answer for an attempt that a step's error has ended. It has only the error's reason: whether
// the step took effect is no concern of the client's, whose transaction has not committed.
func abortedBy(err error, outcome api.Outcome) *api.Result {
	reason := err.Error()
	if failure, ok := errors.AsType[*Failure](err); ok {
		reason = failure.Reason
	}
	return &api.Result{Outcome: outcome, Reason: reason, Unavailable: errors.Is(err, errStalled)}
}

// decide asks the primary key's shard to commit, unless the attempt has aborted. The shard is asked even when a condition is
// known to be false or a disk is full, because an earlier attempt at the same transaction may have committed, and may be
// what made the condition false. Only that shard's dedup record can tell.
func (c *coordinator) decide() {
	if c.abort != nil {
		c.answer(c.abort)
		return
	}
	writes, a := c.op.Task.Coordinate.Writes, c.attempt
	whole, decision := writes.Writes[0], c.identity()
	slices.SortFunc(a.Prepared, func(x, y *api.Span) int { return slices.Compare(x.Start, y.Start) })
	decision.Prepared = slices.Clone(a.Prepared)
	decision.PreparedAt = a.PreparedAt
	decision.Verdict = &api.Verdict{
		Failed: a.Verdict.Failed, Faults: firstFaults(a.Verdict.Faults), Deletions: a.Verdict.Deletions,
		ThenChanges: a.Verdict.ThenChanges, OtherwiseChanges: a.Verdict.OtherwiseChanges,
	}
	decision.Origin = &api.Origin{
		Session: writes.Session, LowestAwaited: writes.LowestAwaited, Fingerprint: writes.Fingerprint, Shard: uint64(c.op.Task.Shard),
		Write: &api.OriginWrite{Sequence: whole.Sequence, FirstSentUptime: whole.FirstSentUptime, FirstSent: whole.FirstSent, Key: whole.Key},
	}
	c.patience = whileUncertain
	c.askPrimary(Change{Kind: api.Write_DECIDE, Transaction: c.primaryPart, attempt: decision, noSpace: c.noSpace != nil}, c.decided)
}

// firstFaults keeps the first fault of each of the transaction's two branches.
func firstFaults(faults []*api.Fault) (first []*api.Fault) {
	for _, fault := range faults {
		if len(first) == 0 || len(first) == 1 && first[0].Otherwise != fault.Otherwise {
			first = append(first, fault)
		}
	}
	return first
}

// decided takes in the answer to the DECIDE.
func (c *coordinator) decided(result *api.Result, err error) {
	switch {
	case errors.Is(err, ErrUnknownOutcome): // The attempt may have committed, so its locks stay until they are overdue.
		c.finish()
	case errors.Is(err, ErrNoSpace):
		c.answer(abortedBy(cmp.Or(c.noSpace, err), api.Outcome_NO_SPACE))
	case err != nil:
		c.answer(abortedBy(err, api.Outcome_LATE))
	case result.Outcome == api.Outcome_STRADDLES: // The shard has split, so some of its part must now be prepared.
		part := c.primaryPart
		c.primaryPart = nil
		c.patience = untilStalled
		c.runPhase(baseTimeout, func() { c.prepare(part) }, c.decide)
	case result.Verdict.GetOldest(): // The older transaction waits.
		c.decide()
		c.delayLastStep()
	case result.Outcome == api.Outcome_LATE:
		const reason = "the transaction's shards were too slow to commit it; see shardctl status"
		c.answer(&api.Result{Outcome: api.Outcome_LATE, Reason: reason})
	default:
		// A recalled result is an earlier attempt's, so this attempt's locks are rolled back.
		if !result.Verdict.GetRecalled() && meta.Commits(result.Outcome, c.primaryPart) {
			c.noteOutcome(result)
		}
		answer := &api.Result{
			Outcome: result.Outcome, Revision: result.Revision, Time: result.Time, Deletions: result.Deletions, Unnumbered: result.Unnumbered,
		}
		if faults := result.Verdict.GetFaults(); len(faults) > 0 {
			answer.Verdict = &api.Verdict{Faults: faults}
		}
		c.answer(answer)
	}
}

// noteOutcome takes the attempt's outcome from the primary key's shard. A revision of 0 means that the attempt has aborted.
func (c *coordinator) noteOutcome(result *api.Result) {
	c.attempt.Commit, c.attempt.CommitTime = result.Revision, result.Time
	c.attempt.Otherwise = result.Outcome == api.Outcome_CONDITION_FAILED
}

// finish ends the task's call.
func (c *coordinator) finish() {
	c.calls.finish(c.call)
	c.call, c.op = nil, nil
}

// answer answers the client at once, and then resolves the locks. Whoever reads a key that is still locked waits for that.
func (c *coordinator) answer(result *api.Result) {
	c.op.Result = result
	c.finish()
	c.patience = untilStalled // A shard that is down resolves its own locks when it is back.
	c.resolveAndForget(func() {})
}

// resolveOverdue finishes an attempt that is past its deadline. A commit record knows the outcome. For a lock, an INQUIRE
// asks the primary key's shard, as Percolator's CheckTxnStatus does.
func (c *coordinator) resolveOverdue(overdue *api.Attempt) {
	c.patience = untilTimeout // Nobody waits for it, and the next sweep would only start it again.
	c.attempt = &api.Attempt{
		Id: overdue.Id, PrimaryKey: overdue.PrimaryKey, Deadline: overdue.Deadline,
		Prepared: overdue.Prepared, Commit: overdue.Commit, CommitTime: overdue.CommitTime, Otherwise: overdue.Otherwise,
	}
	if overdue.Commit != 0 {
		c.resolveAndForget(c.finish)
		return
	}
	c.askPrimary(Change{Kind: api.Write_INQUIRE, attempt: c.identity()}, func(result *api.Result, err error) {
		if err != nil {
			c.finish()
			return
		}
		c.noteOutcome(result)
		c.runPhase(phaseTimeout, func() { c.resolve(c.attempt.Prepared) }, c.finish)
	})
}

// resolveAndForget resolves the locks in every prepared span. Once none can be left, it has the commit record dropped.
func (c *coordinator) resolveAndForget(done func()) {
	c.runPhase(phaseTimeout, func() { c.resolve(c.attempt.Prepared) }, func() {
		if c.attempt.Commit != 0 && !c.unresolved && len(c.attempt.Prepared) > 0 {
			c.askPrimary(Change{Kind: api.Write_FORGET, attempt: c.identity()}, func(*api.Result, error) { done() })
		} else {
			done()
		}
	})
}

// resolve sends the attempt's outcome to each shard of some spans.
func (c *coordinator) resolve(spans []*api.Span) {
	for _, span := range spans {
		for keys := range c.routes.pieces(meta.RangeFrom(span)) {
			outcome := c.identity()
			outcome.Prepared = []*api.Span{keys.Proto()}
			outcome.Commit, outcome.CommitTime = c.attempt.Commit, c.attempt.CommitTime
			outcome.Otherwise = c.attempt.Otherwise
			c.sendStep(keys.Start, Resolution(outcome), func(result *api.Result, err error) {
				if err != nil {
					c.unresolved = true
				} else if result.Outcome == api.Outcome_STRADDLES && !c.unresolved {
					c.resolve(outcome.Prepared)
				}
			})
		}
	}
}
