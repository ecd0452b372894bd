package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/shardd/shardd/client"
)

// tearTransfer moves 30 from "a" to "z", and then loses the two replicas of "a" that know of it. It gives its revision.
func tearTransfer(t *testing.T) (*cluster, int64) {
	c := startFixedCluster(t, 5)
	ctx, admin := testContext(t), c.db.Admin()
	check(t, admin.Split(ctx, "m"))
	left, moved := c.locate("a"), 0
	for _, node := range c.Nodes {
		if !slices.Contains(left.Replicas, node.ID) {
			moved++
			check(t, admin.Move(ctx, c.locate("z").ID, left.Replicas[moved], node.ID))
		}
	}
	transfer := func(toA, toZ int64) int64 {
		result, err := c.db.Commit(ctx, client.Txn{Then: []client.Op{client.OpAdd("a", toA), client.OpAdd("z", toZ)}})
		check(t, err)
		return result.Revision
	}
	transfer(100, 100)
	c.ctl.ok("check")
	survivor := c.Node(left.Replicas[0])
	survivor.Kill()
	revision := transfer(-30, 30)
	c.ctl.ok("get", "z").prints("130")
	c.ctl.ok("put", "y", "later")
	c.Node(left.Replicas[1]).Kill()
	c.Node(left.Replicas[2]).Kill()
	check(t, survivor.Start())
	await(t, func() error {
		status, err := admin.Status(ctx)
		if err == nil && status.Live != 3 {
			return fmt.Errorf("%d nodes are live", status.Live)
		}
		return err
	})
	return c, revision
}

func TestRecoverNamesATornTransactionAndRollsBackOnlyWhenToldTo(t *testing.T) {
	t.Parallel()
	c, revision := tearTransfer(t)
	before := fmt.Sprint(revision - 1)
	c.ctl.ok("recover").shows(fmt.Sprint(revision, " z survives"), fmt.Sprint(revision, " a lost"), "--roll-back-to "+before, "2 writes to 2 keys: y, z")
	c.ctl.run("recover", "--apply").want(2, "add --keep-writes, or --roll-back-to "+before)
	c.ctl.run("recover", "--apply", "--roll-back-to", "5").want(2, "--roll-back-to "+before)
	c.ctl.run("recover", "--apply", "--roll-back-to", before, "--keep-writes").want(2, "either")
	c.ctl.run("recover", "--keep-writes").want(2, "need --apply")
	c.ctl.ok("get", "y").prints("later")

	c.ctl.ok("recover", "--apply", "--roll-back-to", before).shows("rolled back to revision "+before, "undid 2 writes")
	c.ctl.ok("get", "a").prints("100")
	c.ctl.ok("get", "z").prints("100")
	c.ctl.run("get", "y").want(1)
	c.ctl.ok("recover").shows("nothing to recover")
	c.ctl.ok("check")
}

func TestRecoverKeepsEverySurvivingWriteOnlyWhenToldTo(t *testing.T) {
	t.Parallel()
	c, revision := tearTransfer(t)
	ctx, admin := testContext(t), c.db.Admin()
	plan, err := admin.PlanRecovery(ctx)
	check(t, err)
	want := fmt.Sprint([]client.TornTransaction{{Revision: revision, Kept: []string{"z"}, Lost: []client.Range{{Start: "a", End: "a\x00"}}}})
	if got := fmt.Sprint(plan.Torn); got != want {
		t.Fatalf("the plan has %q for torn, want %q", got, want)
	}
	if _, err := admin.Recover(ctx, plan); !errors.Is(err, client.ErrInvalid) {
		t.Fatalf("a recovery without a choice ended with %v", err)
	}
	plan.Choice = client.KeepWrites
	done, err := admin.Recover(ctx, plan)
	check(t, err)
	if got := fmt.Sprint(done.Torn); got != want {
		t.Errorf("the recovery has %q for torn, want %q", got, want)
	}
	c.ctl.ok("get", "a").prints("100")
	c.ctl.ok("get", "z").prints("130")
	c.ctl.ok("get", "y").prints("later")
}
