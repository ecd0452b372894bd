// Package turn is what one turn of a node gives its host to do. The host sees an Output, which an Outbox gathers during
// the turn.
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

// TrafficClass selects one of the connections to a peer. Each class has its own, so that none waits behind another.
type TrafficClass uint8

// ControlTraffic carries heartbeats and the cluster record, BulkTraffic the parts of snapshots, and LogTraffic all the rest.
const (
	ControlTraffic TrafficClass = iota
	LogTraffic
	BulkTraffic
)

// PeerFrame is a frame for another node. The host may drop it.
type PeerFrame struct {
	To    meta.NodeID
	Class TrafficClass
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
type Job struct {
	// Run does the work, on any goroutine. Finish carries the results into the node, and only Node.Finished calls it.
	Run, Finish func()
}

// CoordinatorTask is a transaction's work in other shards, which takes a router and its streams.
type CoordinatorTask struct {
	*meta.CoordinatorTask
	// Finish carries the result into the node. Only Node.TaskFinished calls it.
	Finish func(*api.Result)
}

// ItemBytes is counted for every item in a frame, on top of any keys and values.
const ItemBytes = 64

// Outbox gathers a turn's output into as few frames as their size allows.
type Outbox struct {
	output      Output
	self        meta.NodeID
	incarnation meta.Incarnation
	toPeers     map[frameKey]openFrame
	toClients   map[ConnID]openFrame
	// own is the frame that the node sends itself, and reads in the same turn.
	own *wire.Frame
	// sealed says that the host has been given the output.
	sealed bool
}

// frameKey packs a peer and a class of traffic into one word, which a map finds much faster than a struct.
// That lookup is most of what a heartbeat costs.
type frameKey uint64

func keyFor(to meta.NodeID, class TrafficClass) frameKey { return frameKey(to)<<8 | frameKey(class) }

// openFrame is the frame that is being added to: its place in the output, and its size so far.
type openFrame struct{ index, bytes int }

// NewOutbox makes the outbox of one run of a node.
func NewOutbox(self meta.NodeID, incarnation meta.Incarnation) *Outbox {
	return &Outbox{self: self, incarnation: incarnation, toPeers: map[frameKey]openFrame{}, toClients: map[ConnID]openFrame{}}
}

// Self is the node that the frames come from.
func (o *Outbox) Self() meta.NodeID { return o.self }

// Incarnation numbers this run of the node. An answer that names another is to a question from before a restart.
func (o *Outbox) Incarnation() uint64 { return uint64(o.incarnation) }

// To returns the frame in which to put one small item of log traffic for a node.
func (o *Outbox) To(node meta.NodeID) *wire.Frame { return o.Frame(node, LogTraffic, 0) }

// Frame returns the frame in which to put one item with this many bytes of payload.
func (o *Outbox) Frame(to meta.NodeID, class TrafficClass, payload int) *wire.Frame {
	if to == o.self {
		if o.own == nil {
			o.own = &wire.Frame{}
		}
		return o.own
	}
	key := keyFor(to, class)
	f, open := o.toPeers[key]
	if !open || f.bytes >= meta.BatchBytes {
		f = openFrame{index: len(o.output.Frames)}
		frame := &wire.Frame{From: uint32(o.self), Incarnation: o.Incarnation()}
		o.output.Frames = append(o.output.Frames, PeerFrame{To: to, Class: class, Frame: frame})
	}
	f.bytes += ItemBytes + payload
	o.toPeers[key] = f
	return o.output.Frames[f.index].Frame
}

// TakeOwn returns what the node has sent itself since the last call, or nil.
func (o *Outbox) TakeOwn() *wire.Frame {
	own := o.own
	o.own = nil
	return own
}

// Reply adds a reply to a client's frame.
func (o *Outbox) Reply(conn ConnID, reply *api.Reply) {
	f, open := o.toClients[conn]
	if !open || f.bytes >= meta.BatchBytes {
		f = openFrame{index: len(o.output.Replies)}
		o.output.Replies = append(o.output.Replies, ClientFrame{Conn: conn, Frame: &api.ReplyFrame{}})
	}
	f.bytes += reply.SizeVT()
	o.toClients[conn] = f
	frame := o.output.Replies[f.index].Frame
	frame.Replies = append(frame.Replies, reply)
}

// StartJob has the host call run on a worker. A later turn then calls finish.
func (o *Outbox) StartJob(run, finish func()) {
	o.output.Jobs = append(o.output.Jobs, &Job{Run: run, Finish: finish})
}

// StartTask has the host's router carry out a task. A later turn then calls finish.
func (o *Outbox) StartTask(task *meta.CoordinatorTask, finish func(*api.Result)) {
	o.output.CoordinatorTasks = append(o.output.CoordinatorTasks, &CoordinatorTask{CoordinatorTask: task, Finish: finish})
}

// AnnounceCluster tells the host of a newer cluster record.
func (o *Outbox) AnnounceCluster(cluster *wire.Cluster) { o.output.Cluster = cluster }

// StopAsTooOld tells the host that a committed command is unknown to this build.
func (o *Outbox) StopAsTooOld(cause error) { o.output.TooOld = cause }

// Log adds notes for the operator.
func (o *Outbox) Log(notes ...Note) { o.output.Notes = append(o.output.Notes, notes...) }

// Mention logs a routine event in a shard.
func (o *Outbox) Mention(shard meta.ShardID, text string) {
	o.Log(Note{Weight: Routine, Shard: shard, Text: text})
}

// Inform logs news about the node.
func (o *Outbox) Inform(text string) { o.Log(Note{Weight: News, Text: text}) }

// Warn logs a warning about a shard, or about the node if shard is 0.
func (o *Outbox) Warn(shard meta.ShardID, text string) {
	o.Log(Note{Weight: Warning, Shard: shard, Text: text})
}

// Seal ends the turn. The frames get their clocks only now, so that the clock is above every revision in them.
func (o *Outbox) Seal(batch store.Batch, clock meta.Revision, uptime meta.Uptime) Output {
	for _, f := range o.output.Frames {
		f.Frame.Clock = int64(clock)
		delete(o.toPeers, keyFor(f.To, f.Class))
	}
	for _, f := range o.output.Replies {
		f.Frame.Clock = int64(clock)
		f.Frame.Uptime = int64(uptime)
		delete(o.toClients, f.Conn)
	}
	o.output.Batch = batch
	o.sealed = true
	return o.output
}

// Reset begins a turn. It keeps output that the host has not been given, which opening a node leaves for the first turn.
func (o *Outbox) Reset() {
	if o.sealed {
		o.output = Output{Frames: Emptied(o.output.Frames), Replies: Emptied(o.output.Replies), Jobs: Emptied(o.output.Jobs)}
		o.sealed = false
	}
}

// Emptied keeps a slice's array for the next turn, and lets go of what was in it.
func Emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}
