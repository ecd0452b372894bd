package client

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Recovery is what it takes, or took, to go on without the nodes that are down. It is empty if no shard has lost its majority.
type Recovery struct {
	// WriteOff is the nodes that may never take part again.
	WriteOff []NodeID
	// Losses has the system shard first, and then users' keys in order.
	Losses []Loss

	// Finished and Aborted count the transactions that the disaster left holding locks: those that a survivor knows to
	// have committed, and the rest.
	Finished, Aborted int
	// Torn is the transactions of which some writes survive and others are lost, oldest first.
	// MoreTorn says that there are too many to list them all.
	Torn     []TornTransaction
	MoreTorn bool
	// UncheckedBefore, unless 0, says that some history before this revision is gone. A transaction from before it is
	// found to be torn only if one of its surviving keys has not been written since.
	UncheckedBefore int64
	// Rollback is nil if nothing is torn, or the history no longer reaches back before what is.
	Rollback *Rollback

	// Etcd says that the cluster serves etcd's API. A deletion of a range or of a lease's keys may then be torn without being
	// listed. LostLeases counts the leases that had keys and no record, which [Admin.Recover] has granted again for a minute.
	Etcd       bool
	LostLeases int

	// Choice must be set in a plan that has torn transactions, before [Admin.Recover] will carry it out.
	Choice RecoveryChoice
}

// RecoveryChoice says what becomes of torn transactions.
type RecoveryChoice int

const (
	// KeepWrites keeps every surviving write, and so leaves the transactions torn.
	KeepWrites RecoveryChoice = iota + 1
	// RollBack undoes every write after the plan's [Rollback] revision, in the shards that kept their majority too.
	RollBack
)

// TornTransaction is one that committed, and of which a part is lost.
type TornTransaction struct {
	Revision int64
	// Kept is the keys whose writes survive.
	Kept []string
	// Lost holds keys whose writes may be lost. Most of its ranges are a single key. Of several such keys that follow each
	// other in the transaction, only the first is known.
	Lost []Range
}

// Rollback takes all keys back to the latest revision at which no transaction is torn.
type Rollback struct {
	Revision int64
	// Writes counts the later writes, which it undoes, and KeyCount their keys. Both go on growing while shards serve.
	Writes, KeyCount int64
	// Keys is the lowest 10,000 of those.
	Keys []string
	// Begun says of a plan that an interrupted recovery has halted shards for this rollback, which [Admin.Recover] will
	// finish whatever the choice. Of a result it says that the rollback was made.
	Begun bool
}

// Loss is keys whose shard has lost its majority, and so perhaps some acknowledged writes.
type Loss struct {
	// Shard is 0 if no replica is left to tell.
	Shard ShardID
	// System marks the cluster's own shard, which holds the nodes, settings and grants.
	System bool
	Range  Range
	// Survivor has the replica that the keys go on from. It is 0 if there is none: users' keys then start empty, and the
	// system shard from the newest copy that any node has kept.
	Survivor NodeID
	// Revision is that of the last write which the survivor has applied. Later ones may be lost.
	Revision int64
}

// PlanRecovery finds the shards that cannot elect a leader without the nodes that are down, and the transactions
// that going on would tear. It changes nothing. It fails if one of those nodes may be alive: another node gets its
// heartbeats, it answers this client, or no name server says where it is.
func (a *Admin) PlanRecovery(ctx context.Context) (Recovery, error) {
	plan, err := a.recover(ctx, &api.RecoverRequest{})
	if err != nil {
		return Recovery{}, err
	}
	if err := a.checkGone(ctx, plan.WriteOff); err != nil {
		return Recovery{}, err
	}
	return plan, nil
}

// Recover retires the nodes that a plan writes off, starts the shards that have lost their majority again from their most
// advanced survivors, and returns what it did. This can lose acknowledged writes and cannot be undone, so it is for nodes
// that are gone for good. It fails rather than write off a node that the plan does not name, or one that may be
// alive. It is safe to repeat.
//
// If transactions would be torn and the plan has no Choice, it fails with [ErrInvalid]. So it does rather than roll back
// further than the plan says. Shards serve nobody during a rollback, so after an interruption call it again.
//
// A watch or a read from an earlier revision gets [ErrCompacted]: of the recovered keys, or after a rollback of any.
func (a *Admin) Recover(ctx context.Context, plan Recovery) (Recovery, error) {
	if err := a.checkGone(ctx, plan.WriteOff); err != nil {
		return Recovery{}, err
	}
	request := &api.RecoverRequest{Apply: true, WriteOff: meta.Convert[uint32](plan.WriteOff), KeepWrites: plan.Choice == KeepWrites}
	if plan.Choice == RollBack && plan.Rollback != nil {
		request.RollBackTo = plan.Rollback.Revision
	}
	done, err := a.recover(ctx, request)
	done.Choice = plan.Choice
	return done, err
}

// checkGone probes from this client the nodes that a plan writes off, and fails if any may be alive. To a node that is cut
// off, a majority that still serves looks lost, and a recovery would fork its shards.
func (a *Admin) checkGone(ctx context.Context, nodes []NodeID) error {
	var asking errgroup.Group
	for _, node := range nodes {
		asking.Go(func() error {
			probe, err := a.conn.Admin.Probe(ctx, node)
			switch {
			case err != nil:
				return fmt.Errorf("recover: %w: %v could not be asked at %s, so it cannot be written off (%w); "+
					"mend the name service, or list the name in this machine's hosts file", ErrUnavailable, node, probe.Address, err)
			case probe.Answers:
				return fmt.Errorf("recover: %w: %v answers at %s, so it cannot be written off; if it has just started, look at the plan "+
					"again, and otherwise mend the network between the nodes, or stop it", ErrUnavailable, node, probe.Address)
			case probe.Refusal != nil:
				return fmt.Errorf("recover: %w: %v cannot be written off, since a node runs at its address %s and refuses this client "+
					"(%w); mend that and look at the plan again, or stop that node", ErrUnavailable, node, probe.Address, probe.Refusal)
			}
			return nil
		})
	}
	return asking.Wait()
}

func (a *Admin) recover(ctx context.Context, request *api.RecoverRequest) (Recovery, error) {
	response, err := a.conn.Admin.Recover(ctx, request)
	if err != nil {
		return Recovery{}, fmt.Errorf("recover: %w", err)
	}
	report := response.Transactions
	recovery := Recovery{
		WriteOff: meta.Convert[NodeID](response.WriteOff), Finished: int(report.GetFinished()), Aborted: int(report.GetAborted()),
		MoreTorn: report.GetMoreTorn(), UncheckedBefore: report.GetUncheckedBefore(),
		Etcd: report.GetEtcd(), LostLeases: int(report.GetLostLeases()),
	}
	for _, loss := range response.Losses {
		recovery.Losses = append(recovery.Losses, Loss{
			Shard: ShardID(loss.Shard), System: ShardID(loss.Shard) == meta.SystemShard, Range: Range(meta.RangeFrom(loss.Keys)),
			Survivor: NodeID(loss.Survivor), Revision: loss.Revision,
		})
	}
	// A large torn transaction comes in several pieces.
	for _, piece := range response.Torn {
		if !piece.Continued || len(recovery.Torn) == 0 {
			recovery.Torn = append(recovery.Torn, TornTransaction{Revision: piece.Revision})
		}
		torn := &recovery.Torn[len(recovery.Torn)-1]
		torn.Kept = append(torn.Kept, keyStrings(piece.Kept)...)
		for _, span := range piece.Lost {
			torn.Lost = append(torn.Lost, Range(meta.RangeFrom(span)))
		}
	}
	if report.GetRollbackRevision() != 0 {
		recovery.Rollback = &Rollback{
			Revision: report.RollbackRevision, Writes: report.UndoneWrites, KeyCount: report.UndoneKeys,
			Keys: keyStrings(response.UndoneKeys), Begun: report.RollbackBegun,
		}
	}
	return recovery, nil
}

func keyStrings(keys [][]byte) []string {
	return mapped(keys, func(key []byte) string { return string(key) })
}
