package recovery

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// fakeCluster shows scripted inventories and traces, and notes every call that would change something.
type fakeCluster struct {
	// inventories are shown in turn, and the last for good. Recreating a shard leaves a healthy cluster.
	inventories []*Inventory
	traces      wire.Traces
	// historyGone has every shard refuse to halt.
	historyGone bool
	changes     []string
}

func (c *fakeCluster) note(format string, args ...any) {
	c.changes = append(c.changes, fmt.Sprintf(format, args...))
}

func (c *fakeCluster) Inventory() (*Inventory, error) {
	next := c.inventories[0]
	if len(c.inventories) > 1 {
		c.inventories = c.inventories[1:]
	}
	return next, nil
}

// Trace goes only by the filter's revision, so the tests give it no versions of other transactions than those in question.
func (c *fakeCluster) Trace(_ meta.NodeID, request *wire.TraceRequest, take func(*wire.Traces)) error {
	old := func(version *wire.Trace) bool { return version.Revision <= request.Filter.After }
	take(&wire.Traces{
		Locks: c.traces.Locks, Decisions: c.traces.Decisions, GcThreshold: c.traces.GcThreshold,
		Versions: slices.DeleteFunc(slices.Clone(c.traces.Versions), old),
	})
	return nil
}

func (c *fakeCluster) Order(id meta.NodeID, orders []*wire.RecoveryOrder) error {
	for _, order := range orders {
		c.note("%s", describeOrder(id, order))
		for _, lock := range c.traces.Locks {
			if len(order.Commits) > 0 {
				lock.Attempt = order.Commits[0]
			}
		}
		if len(order.Recreated) > 0 {
			c.inventories = []*Inventory{healthy()}
		}
	}
	return nil
}

func (c *fakeCluster) WriteOff(nodes []meta.NodeID) error {
	c.note("write off %v", nodes)
	return nil
}

func (c *fakeCluster) NewShardIDs(count int) (meta.ShardID, error) {
	return meta.ShardID(100 + count), nil
}

func (c *fakeCluster) Write(key string, kind api.Write_Kind, revision meta.Revision) (*api.Result, error) {
	c.note("%v %d from %q", kind, revision, key)
	if c.historyGone && kind == api.Write_HALT {
		return &api.Result{Outcome: api.Outcome_OK + 1}, nil
	}
	return &api.Result{Outcome: api.Outcome_OK}, nil
}

func (c *fakeCluster) Resolve(outcome *api.Attempt) (*api.Result, error) {
	c.note("resolve %s at %d", outcome.Prepared[0].Start, outcome.Commit)
	c.traces.Locks = nil
	c.withVersion(string(outcome.Prepared[0].Start))
	return &api.Result{}, nil
}

func healthy(traits ...trait) *Inventory {
	return afterWriteOff(node(1, of(shardOn(2, "", "", 9, 1), append(traits, leads)...)))
}

// halfLost has lost the shard of the keys below m, whose survivor is as the traits say. The other shard is available.
func halfLost(traits ...trait) *fakeCluster {
	inv := afterWriteOff(node(1, of(shardOn(2, "", "m", 2, 1, 2, 3), traits...), of(shardOn(3, "m", "", 2, 1), leads)))
	return &fakeCluster{inventories: []*Inventory{inv}}
}

// The transaction in these tests puts a, its primary key, and z. It commits at revision 100.
const commitRevision = 100

func attempt(commit int64) *api.Attempt {
	return &api.Attempt{Id: []byte("0123456789abcdef"), PrimaryKey: []byte("a"), Commit: commit}
}

func partOn(key string) *api.Transaction {
	puts := []*api.Write{{Kind: api.Write_PUT, Key: []byte("a")}, {Kind: api.Write_PUT, Key: []byte("z")}}
	return meta.Part(meta.WithLinks(&api.Transaction{Then: puts}), meta.Only(key))
}

func (c *fakeCluster) withVersion(key string) *fakeCluster {
	link := meta.Link(partOn(key).ThenLinks[0]).Of(attempt(0), false)
	c.traces.Versions = append(c.traces.Versions, &wire.Trace{Key: []byte(key), Revision: commitRevision, Link: link})
	return c
}

func (c *fakeCluster) withLock(key string) *fakeCluster {
	part := &wire.Transaction{Then: []*wire.Write{{Key: []byte(key)}}, ThenLinks: partOn(key).ThenLinks}
	c.traces.Locks = append(c.traces.Locks, &wire.Lock{Attempt: attempt(0), Revision: commitRevision - 5, Part: part})
	return c
}

func (c *fakeCluster) withGCThreshold(revision int64) *fakeCluster {
	c.traces.GcThreshold = revision
	return c
}

// torn has lost the write to a and kept the write to z.
func torn() *fakeCluster { return halfLost(lastWrite(90)).withVersion("z") }

// forceCommitted makes a survivor whose log was committed only through revision 90, and whose later entries a recovery has applied.
func forceCommitted(h *wire.Holding) {
	h.Revision = 110
	h.ForceCommittedAfter = 90
}

func describeFindings(f Findings) string {
	var torn strings.Builder
	for _, t := range f.Torn {
		fmt.Fprintf(&torn, "; %d keeps %s and loses %s", t.Revision, t.Kept, t.Lost[0].Start)
	}
	text := fmt.Sprintf("%d finished, %d aborted%s", f.Report.Finished, f.Report.Aborted, &torn)
	if f.Report.RollbackRevision != 0 {
		text += fmt.Sprintf("; back to %d undoes %s", f.Report.RollbackRevision, f.UndoneKeys)
	}
	return text
}

func TestPlanFindsTornTransactions(t *testing.T) {
	const none = "0 finished, 0 aborted"
	for name, c := range map[string]struct {
		cluster *fakeCluster
		want    string
	}{
		"no transaction":                     {halfLost(lastWrite(90)), none},
		"one write is lost":                  {torn(), none + "; 100 keeps [z] and loses a; back to 99 undoes [z]"},
		"the history is too short":           {torn().withGCThreshold(100), none + "; 100 keeps [z] and loses a"},
		"the history just reaches":           {torn().withGCThreshold(99), none + "; 100 keeps [z] and loses a; back to 99 undoes [z]"},
		"the survivor is past the commit":    {halfLost(lastWrite(100)).withVersion("z"), none},
		"both writes survive":                {torn().withVersion("a"), none},
		"a lock holds the missing write":     {torn().withLock("a"), "1 finished, 0 aborted"},
		"a lock without a sign of a commit":  {halfLost(lastWrite(90)).withLock("z"), "0 finished, 1 aborted"},
		"a deposed leader's later revisions": {halfLost(forceCommitted).withVersion("z"), none + "; 100 keeps [z] and loses a; back to 99 undoes [z]"},
		"a decision that may never have been committed": {
			halfLost(forceCommitted).withVersion("a"), none + "; 100 keeps [a] and loses z; back to 99 undoes [a]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			plan, err := (&Run{Cluster: c.cluster}).Plan()
			if err != nil || len(c.cluster.changes) > 0 {
				t.Fatalf("error %v, after the changes %q", err, c.cluster.changes)
			}
			expect(t, describeFindings(plan.Findings), c.want)
		})
	}
}

func TestApply(t *testing.T) {
	const (
		recreate = "n1 recreates 2[,m) from 2"
		rollBack = `HALT 99 from "\x00"; ROLL_BACK 99 from "\x00"; RESUME 99 from "\x00"`
	)
	halted := func(h *wire.Holding) { h.HaltedFor = 99 }
	collected := torn()
	collected.historyGone = true

	for name, c := range map[string]struct {
		cluster *fakeCluster
		choice  Choice
		want    string
		err     error
	}{
		"nothing is torn":           {cluster: halfLost(lastWrite(90)), want: recreate},
		"new shards get new ids":    {cluster: &fakeCluster{inventories: []*Inventory{afterWriteOff(node(1))}}, want: "n1 recreates 101[,) from 0"},
		"a tear needs a choice":     {cluster: torn(), err: ErrChoice},
		"keeping the writes":        {cluster: torn(), choice: Choice{KeepWrites: true}, want: recreate},
		"further back than allowed": {cluster: torn(), choice: Choice{RollBackTo: 100}, err: ErrChoice},
		"further back than history": {cluster: torn().withGCThreshold(100), choice: Choice{RollBackTo: 99}, err: ErrChoice},
		"a rollback goes no further back than it must": {
			cluster: torn(), choice: Choice{RollBackTo: 50}, want: `HALT 99 from "m"; ` + recreate + " halted for 99; " + rollBack,
		},
		"shards resume if one cannot be halted": {
			cluster: collected, choice: Choice{RollBackTo: 99}, want: `HALT 99 from "m"; RESUME 99 from "m"`, err: errHistoryGone,
		},
		"a rollback that has begun is finished": {cluster: &fakeCluster{inventories: []*Inventory{healthy(halted)}}, want: rollBack},
		"a survivor's lock learns of the commit first": {
			cluster: torn().withLock("a"), want: "n1 notes a commit at 100 in 2; " + recreate + " above 100",
		},
		"an available shard's lock is resolved first": {
			cluster: halfLost(lastWrite(90)).withVersion("a").withLock("z"), want: "resolve z at 100; " + recreate,
		},
	} {
		t.Run(name, func(t *testing.T) {
			run := &Run{Cluster: c.cluster}
			if _, err := run.Apply(nil, c.choice); !errors.Is(err, c.err) || run.Begun != (c.want != "") {
				t.Errorf("error %v, begun %v; want %v", err, run.Begun, c.err)
			}
			expect(t, strings.Join(c.cluster.changes, "; "), c.want)
		})
	}
}

func TestApplyWritesOffOnlyNodesThatThePlanNamed(t *testing.T) {
	down := inventoryOf(node(1, of(shardOn(2, "", "", 1, 1, 2, 3))))
	cluster := &fakeCluster{inventories: []*Inventory{down, down, healthy()}}
	// n4 was alive when the operator read the plan.
	_, err := (&Run{Cluster: cluster}).Apply([]meta.NodeID{2, 3, 5}, Choice{KeepWrites: true})
	if err == nil || !strings.Contains(err.Error(), "n4") || len(cluster.changes) > 0 {
		t.Errorf("error %v, after the changes %q", err, cluster.changes)
	}
}

func TestANodeThatComesBackEndsTheRecovery(t *testing.T) {
	whole := shardOn(2, "", "", 1, 1, 2, 3)
	cluster := &fakeCluster{inventories: []*Inventory{inventoryOf(node(1, of(whole))), inventoryOf(node(1, of(whole)), node(2, of(whole)))}}
	done, err := (&Run{Cluster: cluster}).Apply(members, Choice{KeepWrites: true})
	if err != nil || len(done.WriteOff) > 0 || len(cluster.changes) > 0 {
		t.Errorf("error %v, after the changes %q", err, cluster.changes)
	}
}

func TestPlanIgnoresAHoleThatOnlyOneInventoryShows(t *testing.T) {
	lost := shardOn(2, "", "g", 2, 1, 2, 3)
	steady := func() *Inventory { return afterWriteOff(node(1, of(lost), of(shardOn(3, "g", "", 2, 1), leads))) }
	splitting := afterWriteOff(node(1, of(lost), of(shardOn(3, "g", "m", 3, 1), leads)))
	plan, err := (&Run{Cluster: &fakeCluster{inventories: []*Inventory{steady(), splitting, steady()}}}).Plan()
	if err != nil {
		t.Fatal(err)
	}
	expect(t, describeLosses(plan.Losses), "2[,g) from n1")
}

func TestPlanGivesUpWhileACoordinatorMayStillCommit(t *testing.T) {
	cluster := halfLost()
	cluster.inventories[0].nodes[0].Coordinating = true
	if _, err := (&Run{Cluster: cluster}).Plan(); err == nil {
		t.Error("the plan judged transactions that are still under way")
	}
}
