package shard

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/wire"
)

// sender says where a kind of write may come from.
type sender uint8

const (
	// byNobody is the sender of a kind that this release does not know.
	byNobody sender = iota
	// byClient is for a kind that clients and nodes may both request.
	byClient
	// inTransaction is for a kind that is only an operation within a transaction.
	inTransaction
	// byNode is for a kind that only nodes may request: a step of two-phase commit or of a recovery's rollback, or a write to a lease.
	byNode
	// byLeader is for a kind that nobody may request. A leader proposes it to its own log.
	byLeader
)

// WriteKind is the rules for one kind of write.
type WriteKind struct {
	sender sender
	// Right is what a user needs on the keys of the write. A transaction needs the rights of its operations instead.
	Right api.Right
	// refusedFrom is the least full state of a disk that refuses the write, or DISK_OK if no disk does.
	// A write that has a transaction is refused if any of its operations would be.
	refusedFrom wire.DiskState
	// hasTransaction and hasAttempt say that the write must have that field, which it otherwise must not.
	hasTransaction, hasAttempt bool
	// passesHalt lets the write through a shard that is halted for a rollback. That is for what finishes the
	// transactions that were under way, for what changes no value, and for the passes of the rollback itself.
	passesHalt bool
	// onLeaseRecord says that the write's key must be that of a lease's record, in the system shard.
	onLeaseRecord bool
}

const (
	diskFull           = wire.DiskState_DISK_FULL
	diskCriticallyFull = wire.DiskState_DISK_CRITICALLY_FULL
)

// kinds has every kind of write. A kind has the same number in a request as in the log.
var kinds = [...]WriteKind{
	wire.Write_PUT:      {sender: byClient, Right: api.Right_WRITE, refusedFrom: diskFull},
	wire.Write_DELETE:   {sender: byClient, Right: api.Right_WRITE, refusedFrom: diskCriticallyFull},
	wire.Write_ADD:      {sender: byClient, Right: api.Right_WRITE, refusedFrom: diskFull},
	wire.Write_RENEW:    {sender: byClient, Right: api.Right_WRITE, passesHalt: true},
	wire.Write_TRANSACT: {sender: byClient, hasTransaction: true},
	wire.Write_HOLD:     {sender: inTransaction, Right: api.Right_READ},
	wire.Write_LOAD:     {sender: byClient, Right: api.Right_WRITE, refusedFrom: diskFull},
	wire.Write_SEAL:     {sender: byClient, Right: api.Right_ADMIN, refusedFrom: diskFull},

	wire.Write_PREPARE: {sender: byNode, hasAttempt: true, hasTransaction: true},
	wire.Write_DECIDE:  {sender: byNode, hasAttempt: true, hasTransaction: true},
	wire.Write_RESOLVE: {sender: byNode, hasAttempt: true, passesHalt: true},
	wire.Write_INQUIRE: {sender: byNode, hasAttempt: true, passesHalt: true},
	wire.Write_FORGET:  {sender: byNode, hasAttempt: true, passesHalt: true},

	wire.Write_HALT:      {sender: byNode, passesHalt: true},
	wire.Write_ROLL_BACK: {sender: byNode, passesHalt: true, refusedFrom: diskCriticallyFull},
	wire.Write_RESUME:    {sender: byNode, passesHalt: true},

	wire.Write_LEASE_GRANT: {sender: byNode, onLeaseRecord: true, refusedFrom: diskFull},
	wire.Write_LEASE_ENROL: {sender: byNode, onLeaseRecord: true},
	wire.Write_LEASE_CLOSE: {sender: byNode, onLeaseRecord: true},

	wire.Write_EXPIRE: {sender: byLeader},
	wire.Write_RETIME: {sender: byLeader, passesHalt: true},
}

// KindOf gives the rules for a kind of write. For a kind that this release does not know, they allow nothing.
func KindOf[K api.Write_Kind | wire.Write_Kind](kind K) WriteKind {
	if kind < 0 || int(kind) >= len(kinds) {
		return WriteKind{}
	}
	return kinds[kind]
}

// NodesOnly reports whether no client may send the kind, whatever its rights.
func (k WriteKind) NodesOnly() bool { return k.sender == byNode || k.sender == byLeader }

// RefusedForSpace reports whether a disk in this state has no room for a write.
func RefusedForSpace(write *api.Write, disk wire.DiskState) bool {
	kind := KindOf(write.Kind)
	if kind.hasTransaction {
		refused := func(op *api.Write) bool { return RefusedForSpace(op, disk) }
		t := write.Transaction
		return slices.ContainsFunc(t.GetThen(), refused) || slices.ContainsFunc(t.GetOtherwise(), refused) ||
			len(t.GetRangeDeletions()) > 0 && disk >= kinds[wire.Write_DELETE].refusedFrom
	}
	return kind.refusedFrom != wire.DiskState_DISK_OK && disk >= kind.refusedFrom
}
