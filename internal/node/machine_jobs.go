package node

import (
	"github.com/shardd/shardd/shard"
)

// machineJobs gives each replica's state machine to one job at a time, and copies the machine's state back afterwards.
type machineJobs struct {
	env
	scheduler *scheduler
}

// jobSlot says whether a replica's machine is free, and what waits for it.
type jobSlot struct {
	// tasks get the machine ahead of applying and reading.
	tasks []func()
	// blockers counts the reasons, other than a running job, for which none may start.
	blockers int32
	busy     bool
}

func (r *replica) free() bool { return !r.jobs.busy && r.jobs.blockers == 0 }

// runTasks runs waiting tasks until one of them starts a job.
func (r *replica) runTasks() {
	for len(r.jobs.tasks) > 0 && r.free() {
		task := pop(&r.jobs.tasks)
		if len(r.jobs.tasks) == 0 {
			r.jobs.tasks = nil
		}
		task()
	}
}

// addTask has a function called, within a turn, when a replica's machine is next free. The function may start a job on it.
func (j *machineJobs) addTask(r *replica, task func()) {
	r.jobs.tasks = append(r.jobs.tasks, task)
	j.scheduler.touch(r)
}

// block keeps a replica from starting any job or task until the returned function is called.
func (j *machineJobs) block(r *replica) (unblock func()) {
	r.jobs.blockers++
	return func() {
		r.jobs.blockers--
		j.scheduler.touch(r)
	}
}

// occupy starts a job that no other job of the replica overlaps. The replica must be free.
func (j *machineJobs) occupy(r *replica, run, finish func()) {
	r.jobs.busy = true
	j.out.StartJob(run, func() {
		r.jobs.busy = false
		j.scheduler.touch(r)
		finish()
	})
}

// useMachine is occupy for a job on the replica's machine. The replica's state is up to date when finish runs.
func (j *machineJobs) useMachine(r *replica, run func(*shard.Machine), finish func()) {
	machine := r.machine
	j.occupy(r, func() {
		run(machine)
		machine.ReleaseFiles()
	}, func() {
		j.refreshState(r)
		finish()
	})
}

// refreshState copies the state of a machine that no job has, and drops what was true only of the earlier descriptor.
func (j *machineJobs) refreshState(r *replica) {
	state := r.machine.State()
	if state.Descriptor.Generation != r.generation() {
		j.peers.Share(r.state.Descriptor, -1)
		j.peers.Share(state.Descriptor, +1)
		r.split = nil
		if r.leader != nil {
			r.leader.division = nil
		}
	}
	if r.meter != nil && state.Descriptor.Range != r.Bounds() {
		*r.meter = meter{stride: r.meter.stride}
	}
	j.clock.AdoptUptime(state.Timeline.Uptime)
	r.state = state
}
