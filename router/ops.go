package router

import (
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Op is what a Call does: a pointer to one of this package's types whose names end in Op.
type Op interface {
	// position is the place in the key space by which the operation finds its shard.
	position() position
}

// soloOp is an operation that is a request by itself and has a reply to itself, unlike gets and writes.
type soloOp interface {
	// fill puts the operation into a request for the shard that holds keys.
	fill(request *api.Request, keys meta.Range)
	// accept takes the operation's results from a reply. It reports false if the reply lacks them.
	accept(reply *api.Reply) bool
}

// GetOp is a linearizable read of one key.
type GetOp struct {
	Key string
	// System looks for Key in the system shard.
	System bool
	// Result is OK or NOT_FOUND.
	Result *api.Result
}

func (op *GetOp) position() position { return position{key: op.Key, system: op.System} }

// WriteOp changes one key, or commits a transaction, exactly once.
type WriteOp struct {
	Key string
	// System looks for Key in the system shard.
	System bool
	Change Change
	// Result is the shard's definite answer. Its outcome is never DENIED, NO_SPACE, ELSEWHERE, FORGOTTEN, REUSED, LOCKED,
	// STRADDLES, NEEDS_REVISION or LATE.
	Result *api.Result

	id writeID
	// crossShard says that a transaction needs several shards, as far as the route map knows.
	crossShard bool
	// paced says that the write is one of the many steps of a wide attempt.
	paced bool
	// alone gives the write a request of its own, of which many may be in flight. It is for writes that come in great numbers
	// and cannot be batched, because each has a request id.
	alone bool
	// misjudged counts the sendings that ended as NEEDS_REVISION.
	misjudged uint8
	// staleRenewals counts the answers to a renewal that came too late to be passed on. The last came at renewedAt.
	staleRenewals uint8
	renewedAt     time.Duration
}

func (op *WriteOp) position() position { return position{key: op.Key, system: op.System} }

// Change is what a write does to its key.
type Change struct {
	Kind api.Write_Kind
	// Value goes into frames as it is, so it must never change, even after the call.
	Value []byte
	Delta int64
	// Bulk is for the writes of a restore, an import or a rollback. Like Value, it must never change.
	Bulk *api.Bulk
	// IfRevision, unless nil, is the revision that the key must have; 0 means absent.
	IfRevision *int64
	// TTL makes a put expire. For a renewal it is the key's new time to live.
	TTL time.Duration
	// Transaction is for the kind TRANSACT, whose key is the transaction's primary key. The transaction must be sorted and
	// checked, and never change. If its outcome is OK or CONDITION_FAILED, the result has its revision.
	Transaction *api.Transaction
	// RequestID, unless empty, makes all writes with this key and id apply once, whichever client sends them.
	// A write that differs from the one on record fails with ErrInvalid.
	RequestID string
	// FirstSent, unless 0, is when the RequestID was first sent. A write that is too old to be on record fails with ErrTooOld.
	FirstSent meta.Time
	// Lease, unless 0, attaches a put's key to a lease. LeaseChecked is as in api.Write.
	Lease        meta.LeaseID
	LeaseChecked meta.Revision

	fingerprint uint64
	// firstSentUptime, unless 0, is when the RequestID counts as first sent, whoever sends it. Unlike FirstSent it depends on no
	// time of day, so a write that has failed with ErrTooOld will never be applied.
	firstSentUptime meta.Uptime
	// attempt is set in the steps of a two-phase commit.
	attempt *api.Attempt
	// noSpace makes a DECIDE record that a full disk has refused a part of the transaction.
	noSpace bool
}

// Resolution is the change that resolves an attempt's locks, in the one span that its outcome names as prepared.
func Resolution(outcome *api.Attempt) Change {
	return Change{Kind: api.Write_RESOLVE, attempt: outcome}
}

// PageOp reads one page of a range from one shard. A Scan makes these.
type PageOp struct {
	Request *api.ScanPage
	// System reads the system shard, and only forwards.
	System bool
	// Doubted makes the call fail with ErrInvalid if its revision is far ahead, even while a node that might have given
	// out that revision cannot be heard. Any other call waits for that node.
	Doubted bool
	Result  *api.Page
}

func (op *PageOp) position() position {
	if op.Request.Reverse {
		return position{key: string(op.Request.End), below: true}
	}
	return position{key: string(op.Request.Start), system: op.System}
}

func (op *PageOp) fill(request *api.Request, _ meta.Range) {
	request.Op = &api.Request_Scan{Scan: op.Request}
}

func (op *PageOp) accept(reply *api.Reply) bool {
	op.Result = reply.Page
	return op.Result != nil
}

// SplitOp makes each of some keys the start of a shard, in one shard after another.
type SplitOp struct {
	// Keys ascend strictly, and there is at least one. Keys are dropped from the front as they are done.
	Keys []string
	// Loose leaves the new boundaries for the cluster to remove as it sees fit.
	Loose bool
}

func (op *SplitOp) position() position { return position{key: op.Keys[0]} }

func (op *SplitOp) fill(request *api.Request, keys meta.Range) {
	split := &api.Split{Loose: op.Loose}
	var size batchSize
	for _, key := range op.Keys {
		if size.full() || !keys.Contains(key) {
			break
		}
		size.add(key, nil)
		split.Keys = append(split.Keys, []byte(key))
	}
	request.Op = &api.Request_Split{Split: split}
}

func (op *SplitOp) accept(reply *api.Reply) bool { return reply.SplitKeys > 0 }

// MergeOp joins the two shards that meet at Key.
type MergeOp struct{ Key string }

func (op *MergeOp) position() position { return position{key: op.Key, below: true} }

func (op *MergeOp) fill(request *api.Request, _ meta.Range) {
	request.Op = &api.Request_Merge{Merge: &api.Merge{Key: []byte(op.Key)}}
}

func (*MergeOp) accept(*api.Reply) bool { return true }

// MoveOp moves a shard's replica from one node to another.
type MoveOp struct {
	// Shard is as the caller last saw it.
	Shard    meta.Descriptor
	From, To meta.NodeID
}

func (op *MoveOp) position() position { return startOf(op.Shard) }

func (op *MoveOp) fill(request *api.Request, _ meta.Range) {
	request.Op = &api.Request_Move{Move: &api.Move{FromNode: uint32(op.From), ToNode: uint32(op.To)}}
}

func (*MoveOp) accept(*api.Reply) bool { return true }

// TransferOp passes a shard's leadership to a node.
type TransferOp struct {
	// Shard is as the caller last saw it.
	Shard meta.Descriptor
	To    meta.NodeID
}

func (op *TransferOp) position() position { return startOf(op.Shard) }

func (op *TransferOp) fill(request *api.Request, _ meta.Range) {
	request.Op = &api.Request_Transfer{Transfer: &api.Transfer{ToNode: uint32(op.To)}}
}

func (*TransferOp) accept(*api.Reply) bool { return true }

// namedShard is the shard that a move or a transfer is meant for. It is nil for operations that follow their keys.
func namedShard(op Op) *meta.Descriptor {
	switch op := op.(type) {
	case *MoveOp:
		return &op.Shard
	case *TransferOp:
		return &op.Shard
	}
	return nil
}

// CheckOp runs a consistency check of the shard that holds Key, or of the system shard.
type CheckOp struct {
	Key    string
	System bool
	Result *api.Checked
}

func (op *CheckOp) position() position { return position{key: op.Key, system: op.System} }

func (op *CheckOp) fill(request *api.Request, _ meta.Range) {
	request.Op = &api.Request_Check{Check: &api.Check{Key: []byte(op.Key)}}
}

func (op *CheckOp) accept(reply *api.Reply) bool {
	op.Result = reply.Checked
	return op.Result != nil
}

// ReadOp reads keys in any number of shards from a transaction's snapshot.
type ReadOp struct {
	// Snapshot may be in only one call at a time.
	Snapshot *Snapshot
	// Keys ascend strictly, and there is at least one.
	Keys []string
	// MaxBytes, unless 0, makes the call fail with meta.ErrTooLarge as soon as it has found more bytes of values.
	MaxBytes int
	// Results has one for each key, OK or NOT_FOUND.
	Results []*api.Result
}

func (op *ReadOp) position() position { return position{key: op.Keys[0]} }

// CoverOp raises a snapshot's revision until it holds every acknowledged write in a range, which can then be scanned.
type CoverOp struct {
	// Snapshot may be in only one call at a time.
	Snapshot *Snapshot
	Range    meta.Range
}

func (op *CoverOp) position() position { return position{key: op.Range.Start} }

// RaiseOp moves a snapshot of the present up to a revision that the cluster has given out.
type RaiseOp struct {
	// Snapshot may be in only one call at a time.
	Snapshot *Snapshot
	To       meta.Revision
}

// position has no meaning here, since only the reads that are repeated go to shards.
func (*RaiseOp) position() position { return position{} }

// ClaimOp takes, keeps or releases a place in the queue of the callers that contend for a key.
type ClaimOp struct {
	// Request must never change.
	Request *api.Claim
	Result  *api.Claimed
}

func (op *ClaimOp) position() position { return position{key: string(op.Request.Key)} }

func (op *ClaimOp) fill(request *api.Request, _ meta.Range) {
	request.Op = &api.Request_Claim{Claim: op.Request}
}

func (op *ClaimOp) accept(reply *api.Reply) bool {
	op.Result = reply.Claimed
	return op.Result != nil
}

// CoordinateOp runs a node's coordinator task: one attempt at a two-phase commit, the resolving of an overdue one, or the
// end of a lease's revocation.
type CoordinateOp struct {
	Task *meta.CoordinatorTask
	// Result is the answer for the transaction's client. It is nil if the outcome is not known.
	Result *api.Result
}

// position has no meaning here, since only the coordinator's steps go to shards.
func (*CoordinateOp) position() position { return position{} }
