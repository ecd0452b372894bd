package node

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// request is what every operation has in common, from its arrival to its one answer.
type request struct {
	*api.Request
	// conn is the stream of the client that asked. It is 0 if a node asked, and done then takes the answer.
	conn ConnID
	done func(*api.Reply)
	// observed is the highest revision that the sender has seen, which the leader's HLC must pass.
	observed meta.Revision
	arrived  tick
	answered bool
	// onAnswer, if set, sees the answer once that is on its way.
	onAnswer func(*api.Reply)
}

// operation is a request together with the progress that its kind needs: a *writeOp, a *readOp, a *claimOp or an
// adminOperation.
type operation interface{ header() *request }

func (req *request) header() *request { return req }

// writeOp is a batch of writes, or a transaction to coordinate.
type writeOp struct {
	request
	size int
	// shortage says in words why a full disk has refused some of the writes.
	shortage string
	// forecast is made only in an etcd cluster.
	forecast forecast
}

// readOp is a get, a scan, a transaction's read, or a watch's long poll.
type readOp struct {
	request
	reading shard.Reading
	// question, unless 0, is the one to the revision counter whose answer the read waits for.
	question questionID
	// counted is then the counter's value.
	counted meta.Revision
}

// newOperation wraps a request of so many bytes in the type for its kind.
func newOperation(req request, size int) operation {
	switch req.Op.(type) {
	case *api.Request_Writes, *api.Request_Coordinate:
		return &writeOp{request: req, size: size}
	case *api.Request_Gets, *api.Request_Scan, *api.Request_Read, *api.Request_Poll:
		return &readOp{request: req, reading: shard.Reading{WaitExpired: declinesToWait(req.GetPoll())}}
	case *api.Request_Claim:
		return &claimOp{request: req}
	default:
		return newAdminOperation(adminOp{request: req})
	}
}

// declinesToWait reports whether a poll, which may be nil, is a long poll whose wait is over as soon as it arrives.
func declinesToWait(poll *api.Poll) bool { return poll != nil && poll.Until == 0 && poll.WaitMs == 0 }

// calls is the operations that wait at one replica.
type calls struct {
	// held wait for a leader to be known, or for the leader's clock.
	held []operation
	// writes wait for room in the log, numbering for the revision counter, and proposed for their entry to be applied.
	writes, numbering []*writeOp
	proposed          []proposal
	// awaited is the last question to the revision counter that has this replica among its waiters.
	awaited questionID
	// reads wait for that counter and for a ReadIndex round to start, and confirming for its acks and then for their index to be applied.
	reads      []*readOp
	confirming []*readBatch
	blockedReads
	admin []adminOperation
}

// proposal is the operations that wait for one entry: some writes, or one split.
type proposal struct {
	entry  raft.Position
	writes []*writeOp
	split  *splitOp
}

func (c *calls) empty() bool {
	reads := len(c.reads) + len(c.confirming) + len(c.waiting) + len(c.catchingUp)
	return len(c.held)+len(c.writes)+len(c.numbering)+len(c.proposed)+reads+len(c.admin) == 0
}

// ensureCalls returns the replica's calls, which it makes if nothing was waiting.
func (r *replica) ensureCalls() *calls {
	if r.calls == nil {
		r.calls = &calls{}
	}
	return r.calls
}

// hold has operations start over when their replica is next advanced.
func hold[T operation](c *calls, ops ...T) {
	for _, op := range ops {
		c.held = append(c.held, op)
	}
}
