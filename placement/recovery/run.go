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
	// maxUnsettled is how many looks may find the survivors still changing. That is a minute or more.
	maxUnsettled = 600
	// patientLooks is for how many of those the living shards are waited for to elect leaders.
	patientLooks = 30
)

// errPassingGap is for a look that shows a loss which the one before did not. If that is only a shard on its way,
// the transactions that wrote to it would seem torn.
const errPassingGap = unsettled("the shards keep changing")

// Cluster is how a recovery reaches the live nodes. Each call returns when it is done.
type Cluster interface {
	// Look first lets a moment pass.
	Look() (*Look, error)
	// Trace passes on one node's answer, which take may keep and change.
	Trace(node meta.NodeID, request *wire.TraceRequest, take func(*wire.Traces)) error
	// Order returns once the node has the orders. It is busy until it has carried them out.
	Order(node meta.NodeID, orders []*wire.RecoveryOrder) error
	// WriteOff retires nodes, and NewShardIDs reserves ids and gives the last. Both go through the system shard.
	WriteOff(nodes []meta.NodeID) error
	NewShardIDs(count int) (last meta.ShardID, err error)
	// Write makes a step of a rollback in a key's shard, and Resolve takes an outcome to the one span that it names.
	Write(key string, kind api.Write_Kind, revision meta.Revision) (*api.Result, error)
	Resolve(outcome *api.Attempt) (*api.Result, error)
}

// Run is one try at a recovery.
type Run struct {
	Cluster Cluster
	// Begun says that something may have been changed.
	Begun bool

	unsettled int
	done      Plan
	losses    map[string]*api.Loss
	// haltedFor is the revision for which this run has halted the living shards, or 0.
	haltedFor meta.Revision
	// bequeathed says that users' keys have been handed on, after which the survivors no longer show all that was lost.
	bequeathed bool
}

// Plan changes nothing.
func (r *Run) Plan() (Plan, error) {
	for {
		plan, err := r.tryPlan()
		if !r.triesAgain(err) {
			return plan, err
		}
	}
}

func (r *Run) triesAgain(err error) bool {
	if _, again := errors.AsType[unsettled](err); !again {
		return false
	}
	r.unsettled++
	return r.unsettled < maxUnsettled
}

func (r *Run) tryPlan() (Plan, error) {
	first, err := r.Cluster.Look()
	if err != nil {
		return Plan{}, err
	}
	earlier := first.Plan()
	if len(earlier.Losses) == 0 && first.rollbackBegun() == 0 {
		earlier.noteRollback(0)
		return earlier, nil
	}
	second, err := r.Cluster.Look()
	if err != nil {
		return Plan{}, err
	}
	later := second.Plan()
	plan := later.Confirm(earlier)
	if len(plan.Losses) < len(later.Losses) {
		return Plan{}, errPassingGap
	}
	if slices.ContainsFunc(plan.Losses, func(loss *api.Loss) bool { return meta.ShardID(loss.Shard) != meta.SystemShard }) {
		if plan.Findings, err = r.examine(second); err != nil {
			return Plan{}, err
		}
	}
	plan.noteRollback(second.rollbackBegun())
	return plan, nil
}

// noteRollback takes the revision of one that has begun, or 0. One that would have to go further back needs a new choice.
func (p *Plan) noteRollback(begun meta.Revision) {
	if p.Report == nil {
		p.Report = &api.TransactionReport{}
	}
	if p.begun = begun; begun != 0 && (p.consistent == 0 || begun <= p.consistent) {
		p.Report.RollbackRevision, p.Report.RollbackBegun = int64(begun), true
	}
}

// Apply returns what it has done, once every key is in a shard that can elect a leader. It may write off only the
// expendable nodes.
func (r *Run) Apply(expendable []meta.NodeID, choice Choice) (Plan, error) {
	if err := r.checkChoice(choice); err != nil {
		return Plan{}, err
	}
	r.losses = map[string]*api.Loss{}
	var earlier Step
	for {
		look, err := r.Cluster.Look()
		if err != nil {
			return Plan{}, err
		}
		next := look.Next()
		step := next.Confirm(earlier)
		if earlier = next; step.Done() {
			return r.conclude(look)
		}
		if i := slices.IndexFunc(step.WriteOff, func(id meta.NodeID) bool { return !slices.Contains(expendable, id) }); i >= 0 {
			return Plan{}, fmt.Errorf("%v is down too, and the plan did not write it off; start it, or look at the plan again", step.WriteOff[i])
		}
		if step.Wait {
			continue
		}
		r.Begun, earlier = true, Step{}
		switch {
		case !step.bequeathsUsersKeys():
			err = r.take(step)
		case len(step.Orders) < len(next.Orders):
			err = errPassingGap
		default:
			err = r.bequeath(look, step, choice)
		}
		if err != nil && !r.triesAgain(err) {
			return Plan{}, err
		}
	}
}

// checkChoice comes before anything that cannot be undone.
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

// bequeath hands keys on only once nothing else is left to do first. The heirs abort every lock that they know no better
// of, and drop their history, so all that depends on those must be durable by then.
func (r *Run) bequeath(look *Look, step Step, choice Choice) error {
	findings, err := r.examine(look)
	if err != nil {
		return err
	}
	target, err := choice.target(findings, meta.Sooner(r.haltedFor, look.rollbackBegun()))
	if err != nil {
		return err
	}
	if !r.bequeathed {
		findings.Report.Finished = max(findings.Report.Finished, r.done.Report.GetFinished())
		r.done.Findings = findings
	}
	if changed, err := finish(r.Cluster, look, findings.committed); changed || err != nil {
		return err
	}
	if target != r.haltedFor {
		// The next look finds the cluster at rest, and so counts exactly what is undone.
		r.haltedFor = target
		return halt(r.Cluster, look.livingKeys(), target)
	}
	for _, order := range step.Orders {
		order.HaltedFor = int64(target)
		for _, t := range findings.committed {
			order.Above = max(order.Above, int64(t.commit))
		}
	}
	r.bequeathed = true
	return r.take(step)
}

func (r *Run) take(step Step) error {
	if len(step.Orders) == 0 {
		if err := r.Cluster.WriteOff(step.WriteOff); err != nil {
			return err
		}
	}
	if heirs := step.unnamed(); len(heirs) > 0 {
		last, err := r.Cluster.NewShardIDs(len(heirs))
		if err != nil {
			return err
		}
		for i, heir := range heirs {
			heir.Id = uint64(last) - uint64(len(heirs)-1-i)
		}
	}
	r.done.WriteOff = append(r.done.WriteOff, step.WriteOff...)
	for _, order := range step.Orders {
		for _, loss := range order.Losses {
			// An order that was void is given again, perhaps to another node.
			r.losses[fmt.Sprint(order.Cluster != nil, meta.RangeFrom(loss.Keys))] = loss
		}
	}
	return give(r.Cluster, step.Orders)
}

func give(c Cluster, orders []Order) error {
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

// conclude rolls back, if this run or an earlier one has halted shards for that.
func (r *Run) conclude(look *Look) (Plan, error) {
	target := meta.Sooner(r.haltedFor, look.rollbackBegun())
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
