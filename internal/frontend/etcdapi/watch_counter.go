package etcdapi

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// counterPollPause is the time between two reads of the revision counter.
	counterPollPause = 5 * time.Millisecond
	// followFor is how long after its last request for progress a stream hears of the counter's moves.
	followFor = time.Second
)

// counterPoller reads the revision counter for all the streams of a node that have lately asked for progress. It runs only
// while there are any.
type counterPoller struct {
	mu sync.Mutex
	// followers has the time until which each is to be signalled. It is nil unless the poller runs.
	followers map[flow.Signal]time.Time
	revision  meta.Revision
}

// follow has a signal raised whenever the counter moves, for a while.
func (c *counterPoller) follow(cluster *kv.Conn, moved flow.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.followers == nil {
		c.followers = map[flow.Signal]time.Time{}
		go c.run(cluster)
	}
	c.followers[moved] = time.Now().Add(followFor)
}

// last is the highest revision that the poller has read.
func (c *counterPoller) last() meta.Revision {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.revision
}

// run polls until no follower is left, or the node stops.
func (c *counterPoller) run(cluster *kv.Conn) {
	for more := true; more && flow.Sleep(cluster.Life(), counterPollPause); {
		ctx, cancel := context.WithTimeout(cluster.Life(), followFor)
		history, _ := cluster.EtcdHistory(ctx) // A failure gives revision 0, which is no move.
		cancel()
		more = c.publish(history.Current)
	}
}

// publish tells the followers of a revision if it is new, and reports whether any are left.
func (c *counterPoller) publish(revision meta.Revision) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(c.followers, func(_ flow.Signal, until time.Time) bool { return now.After(until) })
	if revision > c.revision {
		c.revision = revision
		for moved := range c.followers {
			moved.Raise()
		}
	}
	if len(c.followers) == 0 {
		c.followers = nil
	}
	return c.followers != nil
}
