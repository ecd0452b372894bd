package recovery

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// maxRetries is how many transient errors end a run. That many take a minute or more.
	maxRetries = 600
	// leaderWaitRetries is for how many of those retries the available shards are given time to elect leaders.
	leaderWaitRetries = 30
)

// transientError is a failure that the next inventory may not meet, so the run tries again.
type transientError string

func (e transientError) Error() string { return string(e) }

// errUnconfirmedLoss says that an inventory shows a loss which the one before did not. If the loss is only a split under way,
// the transactions that wrote to those keys would seem torn.
const errUnconfirmedLoss = transientError("the shards keep changing")

// Cluster is how a recovery reaches the live nodes. Each call returns when it is done.
type Cluster interface {
	// Inventory asks every member what it holds. It first lets a moment pass, so that two inventories are some time apart.
	Inventory() (*Inventory, error)
	// Trace asks a node what its replicas know of transactions. It passes each page to take, which may keep and change the
	// page.
	Trace(node meta.NodeID, request *wire.TraceRequest, take func(*wire.Traces)) error
	// Order returns once the node has the orders. The node reports itself busy until it has carried them out.
	Order(node meta.NodeID, orders []*wire.RecoveryOrder) error
	// WriteOff retires nodes, by a write to the system shard.
	WriteOff(nodes []meta.NodeID) error
	// NewShardIDs reserves consecutive ids in the system shard, and returns the last.
	NewShardIDs(count int) (last meta.ShardID, err error)
	// Write makes one step of a rollback in the shard that holds a key.
	Write(key string, kind api.Write_Kind, revision meta.Revision) (*api.Result, error)
	// Resolve resolves a transaction's locks in the one span that the outcome names.
	Resolve(outcome *api.Attempt) (*api.Result, error)
}

// Run is one invocation of a recovery, to plan it or to apply it.
type Run struct {
	Cluster Cluster
	// Begun says that the run may have changed something in the cluster.
	Begun bool

	// retries counts the transient errors so far.
	retries int
	// done collects the write-offs and findings that Apply returns.
	done Plan
	// losses collects the losses of the orders that were sent, by their keys.
	losses map[string]*api.Loss
	// haltedFor is the rollback revision for which this run has halted the available shards, or 0.
	haltedFor meta.Revision
	// recreated says that users' shards have been recreated, after which the survivors no longer show all that was lost.
	recreated bool
}

// Plan works out what Apply would do. It changes nothing.
func (r *Run) Plan() (Plan, error) {
	for {
		plan, err := r.tryPlan()
		if !r.shouldRetry(err) {
			return plan, err
		}
	}
}

// shouldRetry counts a transient error, and reports whether the run may go on after it.
func (r *Run) shouldRetry(err error) bool {
	if _, again := errors.AsType[transientError](err); !again {
		return false
	}
	r.retries++
	return r.retries < maxRetries
}

// tryPlan makes a plan from two inventories, or from one if that shows nothing to do.
func (r *Run) tryPlan() (Plan, error) {
	first, err := r.Cluster.Inventory()
	if err != nil {
		return Plan{}, err
	}
	earlier := first.Plan()
	if len(earlier.Losses) == 0 && first.rollbackBegun() == 0 {
		earlier.noteRollback(0)
		return earlier, nil
	}
	second, err := r.Cluster.Inventory()
	if err != nil {
		return Plan{}, err
	}
	later := second.Plan()
	plan := later.Confirm(earlier)
	if len(plan.Losses) < len(later.Losses) {
		return Plan{}, errUnconfirmedLoss
	}
	if slices.ContainsFunc(plan.Losses, func(loss *api.Loss) bool { return meta.ShardID(loss.Shard) != meta.SystemShard }) {
		plan.Findings, err = r.examine(second)
		if err != nil {
			return Plan{}, err
		}
	}
	plan.noteRollback(second.rollbackBegun())
	return plan, nil
}

// noteRollback records the revision of a rollback that has begun, or 0. The report leaves out a rollback that would have to go
// further back than it began to, since that needs a new choice.
func (p *Plan) noteRollback(begun meta.Revision) {
	if p.Report == nil {
		p.Report = &api.TransactionReport{}
	}
	p.begun = begun
	if begun != 0 && (p.consistent == 0 || begun <= p.consistent) {
		p.Report.RollbackRevision = int64(begun)
		p.Report.RollbackBegun = true
	}
}

// Apply takes steps until every key is in an available shard, and returns what it has done. It fails rather than write off a
// node that is not among the expendable ones, which the operator has seen in a plan.
func (r *Run) Apply(expendable []meta.NodeID, choice Choice) (Plan, error) {
	if err := r.checkChoice(choice); err != nil {
		return Plan{}, err
	}
	r.losses = map[string]*api.Loss{}
	var earlier Step
	for {
		inventory, err := r.Cluster.Inventory()
		if err != nil {
			return Plan{}, err
		}
		next := inventory.Next()
		step := next.Confirm(earlier)
		earlier = next
		if step.Done() {
			return r.conclude(inventory)
		}
		for _, id := range step.WriteOff {
			if !slices.Contains(expendable, id) {
				return Plan{}, fmt.Errorf("%v is down too, and the plan did not write it off; start it, or look at the plan again", id)
			}
		}
		if step.Wait {
			continue
		}
		r.Begun = true
		earlier = Step{}
		switch {
		case !step.recreatesUserShards():
			err = r.takeStep(step)
		case len(step.Orders) < len(next.Orders):
			err = errUnconfirmedLoss
		default:
			err = r.recreateUserShards(inventory, step, choice)
		}
		if err != nil && !r.shouldRetry(err) {
			return Plan{}, err
		}
	}
}

// checkChoice refuses a choice that cannot be carried out, before the run does anything that cannot be undone.
func (r *Run) checkChoice(choice Choice) error {
	if choice.KeepWrites {
		return nil
	}
	plan, err := r.Plan()
	if err == nil {
		_, err = choice.target(plan.Findings, plan.begun)
	}
	return err
}

// recreateUserShards takes a step that recreates users' shards, unless transactions have to be rolled forward or shards halted
// first. In that case it does only that, and the step is decided again. A recreated shard aborts every lock that is not marked
// as committed, and drops its history, so all that depends on locks and history must be durable by then.
func (r *Run) recreateUserShards(inventory *Inventory, step Step, choice Choice) error {
	findings, err := r.examine(inventory)
	if err != nil {
		return err
	}
	target, err := choice.target(findings, meta.Sooner(r.haltedFor, inventory.rollbackBegun()))
	if err != nil {
		return err
	}
	if !r.recreated {
		findings.Report.Finished = max(findings.Report.Finished, r.done.Report.GetFinished())
		r.done.Findings = findings
	}
	changed, err := rollForward(r.Cluster, inventory, findings.committed)
	if changed || err != nil {
		return err
	}
	if target != r.haltedFor {
		// The next inventory finds the cluster at rest, and so counts exactly what is undone.
		r.haltedFor = target
		return halt(r.Cluster, inventory.availableKeys(), target)
	}
	for _, order := range step.Orders {
		order.HaltedFor = int64(target)
		for _, t := range findings.committed {
			order.Above = max(order.Above, int64(t.commit))
		}
	}
	r.recreated = true
	return r.takeStep(step)
}

// takeStep retires a step's nodes, gives its new shards their ids, and sends its orders.
func (r *Run) takeStep(step Step) error {
	if len(step.Orders) == 0 {
		if err := r.Cluster.WriteOff(step.WriteOff); err != nil {
			return err
		}
	}
	var shards []*api.Descriptor // those that need a new id
	for _, order := range step.Orders {
		shards = append(shards, order.Recreated...)
	}
	shards = slices.DeleteFunc(shards, func(shard *api.Descriptor) bool { return shard.Id != 0 })
	if len(shards) > 0 {
		last, err := r.Cluster.NewShardIDs(len(shards))
		if err != nil {
			return err
		}
		for i, shard := range shards {
			shard.Id = uint64(last) - uint64(len(shards)-1-i)
		}
	}
	r.done.WriteOff = append(r.done.WriteOff, step.WriteOff...)
	for _, order := range step.Orders {
		for _, loss := range order.Losses {
			// An order that its node ignored is given again, perhaps to another node. Only the last counts.
			r.losses[fmt.Sprint(order.Cluster != nil, meta.RangeFrom(loss.Keys))] = loss
		}
	}
	return sendOrders(r.Cluster, step.Orders)
}

// sendOrders gives each node all its orders in one call.
func sendOrders(c Cluster, orders []Order) error {
	byNode := map[meta.NodeID][]*wire.RecoveryOrder{}
	for _, order := range orders {
		byNode[order.Node] = append(byNode[order.Node], order.RecoveryOrder)
	}
	for _, id := range slices.Sorted(maps.Keys(byNode)) {
		if err := c.Order(id, byNode[id]); err != nil {
			return err
		}
	}
	return nil
}

// conclude rolls back, if this run or an earlier one has halted shards for that, and returns what the run has done.
func (r *Run) conclude(inventory *Inventory) (Plan, error) {
	target := meta.Sooner(r.haltedFor, inventory.rollbackBegun())
	if target != 0 {
		r.Begun = true
		// If an earlier run got as far as having a shard resume, then all were rolled back.
		if err := rollBack(r.Cluster, target); err != nil && (r.haltedFor != 0 || !errors.Is(err, errHistoryGone)) {
			return Plan{}, err
		}
	}
	done := r.done
	done.noteRollback(target)
	done.WriteOff = slices.Compact(slices.Sorted(slices.Values(done.WriteOff)))
	for _, name := range slices.Sorted(maps.Keys(r.losses)) {
		done.Losses = append(done.Losses, r.losses[name])
	}
	SortLosses(done.Losses)
	return done, nil
}
