// Package turn is what one turn of a node gives its host to do. output.go has the types that the host sees, and outbox.go
// gathers them during the turn.
package turn

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// Output is a turn's work for the host. Its slices last until the next turn; what they hold is the host's to keep.
type Output struct {
	// Batch, if not nil, is committed after every earlier one and synced, and then reported with Node.Synced.
	// Nothing else here waits for the sync.
	Batch   store.Batch
	Frames  []PeerFrame
	Replies []ClientFrame
	// Jobs may run in any order, and at the same time. Each is reported with Node.Finished.
	Jobs []*Job
	// CoordinatorTasks go to a router that serves nothing else. Each is reported with Node.TaskFinished.
	CoordinatorTasks []*CoordinatorTask
	Notes            []Note
	// Cluster is set when the node's copy of the cluster record has changed.
	Cluster *wire.Cluster
	// TooOld is set when a replica has met a command that this build does not know. The host must stop the node.
	TooOld error
}

// Lane is one of the connections to a peer. Lanes separate traffic that must not wait behind other traffic.
type Lane uint8

// ControlLane carries heartbeats and the cluster record, BulkLane the parts of snapshots, and LogLane all the rest.
const (
	ControlLane Lane = iota
	LogLane
	BulkLane
)

// PeerFrame is a frame for another node. The host may drop it.
type PeerFrame struct {
	To    meta.NodeID
	Lane  Lane
	Frame *wire.Frame
}

// ConnID names a client's stream. It is never 0.
type ConnID uint64

// ClientFrame is replies for a client.
type ClientFrame struct {
	Conn  ConnID
	Frame *api.ReplyFrame
}

// Weight is how much a note matters.
type Weight uint8

// Routine is what a healthy cluster does all day, such as a split. News is good or neutral, and a Warning is bad.
const (
	Routine Weight = iota
	News
	Warning
)

// Note is an event for the operator's log.
type Note struct {
	Weight Weight
	// Shard is 0 if the note is about no one shard.
	Shard meta.ShardID
	Text  string
}

// Job is work that may take long or wait for the disk. While it runs, it touches nothing that the node's turns do.
type Job struct{ run, finish func() }

// Run does the work, on any goroutine.
func (j *Job) Run() { j.run() }

// Finish carries the results into the node. Only Node.Finished calls it.
func (j *Job) Finish() { j.finish() }

// CoordinatorTask is a transaction's work in other shards, which takes a router and its streams.
type CoordinatorTask struct {
	*meta.CoordinatorTask
	// Finish carries the result into the node. Only Node.TaskFinished calls it.
	Finish func(*api.Result)
}
