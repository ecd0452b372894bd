package node

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// Output is a turn's work for the host. Its slices last until the next turn; what they hold is the host's to keep.
type Output struct {
	// Batch, if not nil, is committed after every earlier one and synced, and then reported with Synced.
	// Nothing else here waits for it.
	Batch   store.Batch
	Frames  []PeerFrame
	Replies []ClientFrame
	// Jobs may run in any order, and at the same time. Each is reported with Finished.
	Jobs []*Job
	// CoordinatorTasks go to a router that serves nothing else. Each is reported with Ran.
	CoordinatorTasks []*CoordinatorTask
	Notes            []Note
	// Cluster is set when the node's copy of the record has changed.
	Cluster *wire.Cluster
	// TooOld is set when a replica has met a command that this build does not know. The host must stop the node.
	TooOld error
}

// Lane separates traffic that must not wait behind other traffic.
type Lane uint8

// The lanes.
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

// The weights.
const (
	// Routine is what a healthy cluster does all day, such as a split.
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

// Job is work that may take long or wait for the disk. It touches nothing that the loop does.
type Job struct {
	run func()
	// finish carries the job's results into the node, on the loop.
	finish func()
}

// Run does the work.
func (j *Job) Run() { j.run() }

// Finished says that a job's Run has returned.
func (n *Node) Finished(job *Job) { job.finish() }

func (n *Node) startJob(run, finish func()) {
	n.out.Jobs = append(n.out.Jobs, &Job{run: run, finish: finish})
}

// outbox gathers a turn's output into as few frames as their size allows.
type outbox struct {
	Output
	from        meta.NodeID
	incarnation meta.Incarnation
	toPeers     map[peerLane]filling
	toClients   map[ConnID]filling
	// own is for this node, which reads it in the same turn.
	own *wire.Frame
	// routeBytes is how much has been located for clients.
	routeBytes int
	// sealed says that the host has been given the output.
	sealed bool
}

// peerLane is one word, which a map finds much faster than a struct. A heartbeat costs little else.
type peerLane uint64

func laneTo(to meta.NodeID, lane Lane) peerLane { return peerLane(to)<<8 | peerLane(lane) }

// filling is the frame that is being added to.
type filling struct{ index, bytes int }

// itemBytes is counted for everything in a frame, on top of any keys and values.
const itemBytes = 64

func newOutbox(from meta.NodeID, incarnation meta.Incarnation) outbox {
	return outbox{from: from, incarnation: incarnation, toPeers: make(map[peerLane]filling), toClients: make(map[ConnID]filling)}
}

// frame gives the frame to put an item with this many bytes of payload in.
func (o *outbox) frame(to meta.NodeID, lane Lane, payload int) *wire.Frame {
	if to == o.from {
		if o.own == nil {
			o.own = &wire.Frame{}
		}
		return o.own
	}
	key := laneTo(to, lane)
	f, open := o.toPeers[key]
	if !open || f.bytes >= meta.BatchBytes {
		f = filling{index: len(o.Frames)}
		frame := &wire.Frame{From: uint32(o.from), Incarnation: uint64(o.incarnation)}
		o.Frames = append(o.Frames, PeerFrame{To: to, Lane: lane, Frame: frame})
	}
	f.bytes += itemBytes + payload
	o.toPeers[key] = f
	return o.Frames[f.index].Frame
}

func (o *outbox) takeOwn() *wire.Frame {
	own := o.own
	o.own = nil
	return own
}

func (o *outbox) reply(conn ConnID, reply *api.Reply) {
	f, open := o.toClients[conn]
	if !open || f.bytes >= meta.BatchBytes {
		f = filling{index: len(o.Replies)}
		o.Replies = append(o.Replies, ClientFrame{Conn: conn, Frame: &api.ReplyFrame{}})
	}
	f.bytes += reply.SizeVT()
	o.toClients[conn] = f
	frame := o.Replies[f.index].Frame
	frame.Replies = append(frame.Replies, reply)
}

func (o *outbox) mention(shard meta.ShardID, text string) {
	o.Notes = append(o.Notes, Note{Weight: Routine, Shard: shard, Text: text})
}

func (o *outbox) inform(text string) {
	o.Notes = append(o.Notes, Note{Weight: News, Text: text})
}

func (o *outbox) warn(shard meta.ShardID, text string) {
	o.Notes = append(o.Notes, Note{Weight: Warning, Shard: shard, Text: text})
}

// seal stamps the frames last, so that their clock is above every revision in them.
func (o *outbox) seal(clock meta.Revision, uptime meta.Uptime) Output {
	for _, f := range o.Frames {
		f.Frame.Clock = int64(clock)
		delete(o.toPeers, laneTo(f.To, f.Lane))
	}
	for _, f := range o.Replies {
		f.Frame.Clock = int64(clock)
		f.Frame.Uptime = int64(uptime)
		delete(o.toClients, f.Conn)
	}
	o.sealed = true
	return o.Output
}

func (o *outbox) reset() {
	if !o.sealed {
		return
	}
	o.Output = Output{Frames: emptied(o.Frames), Replies: emptied(o.Replies), Jobs: emptied(o.Jobs)}
	o.routeBytes, o.sealed = 0, false
}

// emptied keeps a slice's array for reuse, and nothing that was in it.
func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}
