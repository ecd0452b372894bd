package router

import (
	"errors"
	"time"

	"github.com/shardd/shardd/api"
)

var (
	errPhaseTimeout = errors.New("out of time")
	errStalled      = errors.New("it seems to be down")
)

// patience says how long a phase waits for a shard that has stalled, or that seems to have lost its majority.
type patience uint8

const (
	// untilTimeout waits as for any other shard.
	untilTimeout patience = iota
	// untilStalled gives the shard's steps up at the next look, which comes every stallAfter.
	untilStalled
	// whileUncertain does so too, but only with a step that is sure not to have been applied.
	whileUncertain
)

// phases runs a coordinator's work, one phase at a time. A phase is a set of steps that run at the same time.
type phases struct {
	*sender
	// queue counts the steps of a wide attempt, and is nil for any other task.
	queue    *attemptQueue
	patience patience
	// lockPause is the bound of the last wait for a lock.
	lockPause time.Duration

	// steps is the present phase's, of which running have not finished. next follows when none is running.
	steps   []*Call
	running int
	next    func()
	// look is the timer of the next look at the steps.
	look timer
}

// runPhase calls start, which sends some steps. It calls next when those steps, and any that they lead to, have finished
// or been given up.
func (p *phases) runPhase(timeout time.Duration, start, next func()) {
	p.steps = nil
	p.next = next
	start()
	if p.running == 0 {
		next()
		return
	}
	p.lookLater(p.clock.now + timeout)
}

// lookLater sets the timer of a phase that has time until some end.
func (p *phases) lookLater(end time.Duration) {
	p.look = p.clock.after(min(stallAfter, end-p.clock.now), func() {
		late := p.clock.now >= end
		for _, step := range p.steps {
			p.giveUpIfDue(step, late)
		}
		if !late {
			p.lookLater(end)
		}
	})
}

// giveUpIfDue cancels a step whose phase is out of time, or whose shard is not worth waiting for.
func (p *phases) giveUpIfDue(step *Call, late bool) {
	if step.finished {
		return
	}
	r := p.routes.find(step.Op.position())
	impatient := p.patience == untilStalled || p.patience == whileUncertain && !step.uncertain && step.request == nil
	switch {
	case late:
		p.cancel(step, errPhaseTimeout)
	case impatient && r != nil && (r.stalled || r.lacksMajority(p.links)):
		p.cancel(step, errStalled)
	default:
		return
	}
	if r != nil && step.backoff == nil { // A step that has met a lock was answered.
		r.stalled = true
	}
}

// sendStep adds a write to the present phase. then gets either the write's result or its error.
func (p *phases) sendStep(key string, change Change, then func(*api.Result, error)) {
	weight := 0
	if p.queue != nil {
		weight = stepWeight(change.Transaction)
		p.queue.weight += weight
	}
	p.running++
	paced := p.queue != nil && (change.Kind == api.Write_PREPARE || change.Kind == api.Write_RESOLVE)
	p.steps = append(p.steps, p.submitSubCall(&WriteOp{Key: key, Change: change, paced: paced}, func(step *Call) {
		then(step.Answer(), step.Err)
		p.running--
		if p.running == 0 {
			p.clock.timers.Stop(p.look)
			p.next()
		}
		if p.queue != nil {
			p.queue.weight -= weight
			p.queue.admit(p.clock.now)
		}
	}))
}

// delayLastStep backs off before a step that asks for locked keys again, so that the waiting does not fill the shard's log.
func (p *phases) delayLastStep() {
	p.lockPause = min(max(2*p.lockPause, minLockPause), maxLockPause)
	step := p.steps[len(p.steps)-1]
	step.backoff = &lockBackoff{bound: p.lockPause, reason: lockedReason}
	p.calls.pause(step)
}
