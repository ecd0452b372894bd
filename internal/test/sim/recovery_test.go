package sim

import (
	"errors"
	"math"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement/recovery"
	"github.com/shardd/shardd/router"
)

var errCutShort = errors.New("the recovery was cut short")

// recoveryHost does for an unsafe recovery what a server does in production. It implements recovery.Cluster.
type recoveryHost struct {
	*script
	client   *client
	deadline time.Duration
	// revision is the last that a step of a rollback has named.
	revision meta.Revision
	// afterChange follows each call that may have changed something. Its error ends the recovery, as a crash would.
	afterChange func(what string) error
}

func (s *script) newRecoveryHost() *recoveryHost {
	return &recoveryHost{script: s, client: s.newClient("recovery"), deadline: s.now + 5*time.Minute, afterChange: func(string) error { return nil }}
}

// look waits until every node that is left runs.
func (s *script) look() *recovery.Inventory {
	s.advance(100 * ms)
	s.until("the survivors are up", func() bool {
		return len(s.cluster.where(func(m *machine) bool { return !m.gone && m.process == nil })) == 0
	})
	var nodes []recovery.Node
	for _, m := range s.cluster.where(func(m *machine) bool { return !m.gone }) {
		holdings := m.process.node.Recovery().Inventory()
		holdings.Replicas = m.process.node.Recovery().Replicas(0, math.MaxInt)
		nodes = append(nodes, recovery.Node{ID: m.id, Holdings: holdings})
	}
	return recovery.NewInventory(nodes)
}

func (r *recoveryHost) Inventory() (*recovery.Inventory, error) {
	look := r.look()
	r.expect(r.now < r.deadline, "an end to the recovery, not %v", look.Next())
	return look, nil
}

func (r *recoveryHost) Trace(id meta.NodeID, request *wire.TraceRequest, take func(*wire.Traces)) error {
	p, running := r.node(id).process, len(request.Sources)
	if p == nil {
		return errCutShort
	}
	for _, source := range request.Sources {
		var traced func(*wire.Traces, []byte)
		traced = func(found *wire.Traces, next []byte) {
			take(decode(wire.Encode(found), &wire.Traces{}))
			if next == nil {
				running--
			} else {
				p.node.Recovery().Trace(request.Filter, source, next, traced)
			}
		}
		p.node.Recovery().Trace(request.Filter, source, nil, traced)
	}
	r.until("the replicas are traced", func() bool { return running == 0 || r.node(id).process != p })
	if running > 0 {
		return errCutShort
	}
	return nil
}

func (r *recoveryHost) Order(id meta.NodeID, orders []*wire.RecoveryOrder) error {
	p := r.node(id).process
	if p == nil {
		return errCutShort
	}
	r.logf("recovery: orders for %v: %v", id, orders)
	p.node.Recovery().Recover(decode(wire.Encode(&wire.RecoveryOrders{Orders: orders}), &wire.RecoveryOrders{}).Orders)
	return r.afterChange("orders")
}

func (r *recoveryHost) WriteOff(nodes []meta.NodeID) error {
	r.edit(r.client, func(record *wire.Cluster) { record.Members = record.Retiring(nodes).Members })
	return r.afterChange("write-off")
}

func (r *recoveryHost) NewShardIDs(count int) (meta.ShardID, error) {
	call := &router.Call{Op: &router.WriteOp{System: true, Key: meta.ShardCounterKey, Change: router.Change{Kind: api.Write_ADD, Delta: int64(count)}}}
	r.await(r.beginOrder(r.client, call, "ADD to the shard counter"))
	return meta.ShardID(call.Answer().Sum), r.afterChange("ids")
}

func (r *recoveryHost) Write(key string, kind api.Write_Kind, revision meta.Revision) (*api.Result, error) {
	r.revision = revision
	return r.write(key, router.Change{Kind: kind, Bulk: &api.Bulk{RollbackTo: int64(revision)}})
}

func (r *recoveryHost) Resolve(outcome *api.Attempt) (*api.Result, error) {
	return r.write(string(outcome.Prepared[0].Start), router.Resolution(outcome))
}

func (r *recoveryHost) write(key string, change router.Change) (*api.Result, error) {
	call := &router.Call{Op: &router.WriteOp{Key: key, Change: change}}
	r.await(r.beginOrder(r.client, call, "%v at %q", change.Kind, key))
	return call.Answer(), r.afterChange(change.Kind.String())
}

func (r *recoveryHost) plan() recovery.Plan {
	plan, err := (&recovery.Run{Cluster: r}).Plan()
	r.expect(err == nil, "a plan, not %v", err)
	r.logf("recovery: the plan is %+v", plan)
	return plan
}

func (r *recoveryHost) apply(plan recovery.Plan, choice recovery.Choice) (recovery.Plan, error) {
	return (&recovery.Run{Cluster: r}).Apply(plan.WriteOff, choice)
}

// recover is for a disaster that tears nothing, and so needs no choice.
func (s *script) recover() []*api.Loss { return s.recoverBy(recovery.Choice{}).Losses }

func (s *script) recoverBy(choice recovery.Choice) recovery.Plan {
	r := s.newRecoveryHost()
	done, err := r.apply(r.plan(), choice)
	s.expect(err == nil, "a recovery, not %v", err)
	return done
}
