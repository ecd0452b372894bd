package loop

import (
	"runtime"
	"sync"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/node"
)

const (
	// spareWorkers keep the cores busy while other workers wait for the disk.
	spareWorkers = 3
	// handoffJobs is how many jobs the workers can take without another turn of the loop.
	handoffJobs = 1024
)

// workers run the node's jobs, whose number the node bounds.
type workers struct {
	handoff chan *node.Job
	// waiting did not fit in handoff. Every finished job causes a turn, which offers them again.
	waiting  []*node.Job
	finished *flow.Queue[*node.Job]
	running  sync.WaitGroup
}

// startWorkers starts the goroutines. Each finished job raises wake.
func startWorkers(wake flow.Signal) *workers {
	w := &workers{handoff: make(chan *node.Job, handoffJobs), finished: flow.NewQueue[*node.Job](wake)}
	for range runtime.GOMAXPROCS(0) + spareWorkers {
		w.running.Go(func() {
			for job := range w.handoff {
				job.Run()
				w.finished.Push(job)
			}
		})
	}
	return w
}

// assign gives the workers the jobs that wait and then new ones, as far as there is room. It never blocks.
func (w *workers) assign(jobs []*node.Job) {
	w.waiting = w.offer(w.waiting)
	if w.waiting == nil {
		jobs = w.offer(jobs)
	}
	w.waiting = append(w.waiting, jobs...)
}

// offer hands jobs off, and returns the jobs for which there is no room.
func (w *workers) offer(jobs []*node.Job) []*node.Job {
	for i, job := range jobs {
		select {
		case w.handoff <- job:
		default:
			return jobs[i:]
		}
	}
	return nil
}

// stop returns once every job has run, since a job may hold something that only running it releases.
func (w *workers) stop() {
	for _, job := range w.waiting {
		w.handoff <- job
	}
	close(w.handoff)
	w.running.Wait()
}
