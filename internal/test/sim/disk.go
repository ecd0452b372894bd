package sim

import (
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/store"
)

// write queues a turn's batch. The writer commits those that wait one by one, and then syncs them together.
func (p *process) write(batch store.Batch) {
	p.batches = append(p.batches, batch)
	p.keepWriting()
}

func (p *process) keepWriting() {
	if !p.writing && len(p.batches) > 0 {
		group := p.batches
		p.writing = true
		p.batches = nil
		p.tail.remember(p.disk)
		p.commitFrom(group, 0)
	}
}

func (p *process) commitFrom(group []store.Batch, next int) {
	if next < len(group) {
		p.later(p.duration(p.faults.Sync/4), func() {
			if !p.diskFails() {
				group[next].Commit(false)
				p.commitFrom(group, next+1)
			}
		})
		return
	}
	p.later(p.duration(p.faults.Sync), func() {
		p.onceDiskMoves(func() {
			if p.diskFails() {
				return
			}
			p.engine.Sync()
			for range group {
				p.post(p.node.Synced)
			}
			p.writing = false
			p.keepWriting()
		})
	})
}

// diskFails may end the process, as an error from the engine does. Its peers already have the entries that it loses.
func (p *process) diskFails() bool {
	if !p.failing && !p.faultChance(p.faults.Fail) {
		return false
	}
	p.logf("%v's disk fails", p.id)
	p.stats[DiskFailures]++
	p.failing = false
	p.crash()
	return true
}

func (p *process) onceDiskMoves(action func()) {
	if p.now < p.stalledUntil || p.syncsHeld {
		p.later(50*ms, func() { p.onceDiskMoves(action) })
	} else {
		action()
	}
}

// startJob puts a wait before the job and another after it, in which it has had its effect and the node does not know.
func (p *process) startJob(job *node.Job) {
	run := func() {
		if p.faultChance(p.faults.Evict) {
			p.stats[Evictions]++
			p.store.Evict()
		}
		if !p.engine.survives(job.Run) {
			p.stats[CrashesInJobs]++
			p.crash()
			return
		}
		p.later(p.duration(p.faults.Job), func() { p.post(func() { p.node.Finished(job) }) })
	}
	p.later(p.duration(p.faults.Job), func() {
		if p.jobsHeld {
			p.later(50*ms, func() { p.startJob(job) })
		} else if p.now < p.stalledUntil && p.chance(0.3) {
			p.onceDiskMoves(run)
		} else {
			run()
		}
	})
}
