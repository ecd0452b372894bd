package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
)

// tearTransfer moves 30 from "a" to "z", and then loses the two replicas of "a" that know of it. It gives its revision.
func tearTransfer(t *testing.T) (*cluster, int64) {
	c := startFixedCluster(t, 5)
	ctx, admin := testContext(t), c.db.Admin()
	expect.NoError(t, admin.Split(ctx, "m"))
	left, moved := c.locate("a"), 0
	for _, node := range c.Nodes {
		if !slices.Contains(left.Replicas, node.ID) {
			moved++
			expect.NoError(t, admin.Move(ctx, c.locate("z").ID, left.Replicas[moved], node.ID))
		}
	}
	transfer := func(toA, toZ int64) int64 {
		result, err := c.db.Commit(ctx, client.Txn{Then: []client.Op{client.OpAdd("a", toA), client.OpAdd("z", toZ)}})
		expect.NoError(t, err)
		return result.Revision
	}
	transfer(100, 100)
	c.ctl.ok("check")
	survivor := c.Node(left.Replicas[0])
	survivor.Kill()
	revision := transfer(-30, 30)
	c.ctl.ok("get", "z").Prints("130")
	c.ctl.ok("put", "y", "later")
	c.Node(left.Replicas[1]).Kill()
	c.Node(left.Replicas[2]).Kill()
	expect.NoError(t, survivor.Start())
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
	c.ctl.ok("recover").Shows(fmt.Sprint(revision, " z survives"), fmt.Sprint(revision, " a lost"), "--roll-back-to "+before, "2 writes to 2 keys: y, z")
	c.ctl.run("recover", "--apply").Want(2, "add --keep-writes, or --roll-back-to "+before)
	c.ctl.run("recover", "--apply", "--roll-back-to", "5").Want(2, "--roll-back-to "+before)
	c.ctl.run("recover", "--apply", "--roll-back-to", before, "--keep-writes").Want(2, "either")
	c.ctl.run("recover", "--keep-writes").Want(2, "need --apply")
	c.ctl.ok("get", "y").Prints("later")

	c.ctl.ok("recover", "--apply", "--roll-back-to", before).Shows("rolled back to revision "+before, "undid 2 writes")
	c.ctl.ok("get", "a").Prints("100")
	c.ctl.ok("get", "z").Prints("100")
	c.ctl.run("get", "y").Want(1)
	c.ctl.ok("recover").Shows("nothing to recover")
	c.ctl.ok("check")
}

func TestRecoverKeepsEverySurvivingWriteOnlyWhenToldTo(t *testing.T) {
	t.Parallel()
	c, revision := tearTransfer(t)
	ctx, admin := testContext(t), c.db.Admin()
	plan, err := admin.PlanRecovery(ctx)
	expect.NoError(t, err)
	want := fmt.Sprint([]client.TornTransaction{{Revision: revision, Kept: []string{"z"}, Lost: []client.Range{{Start: "a", End: "a\x00"}}}})
	if got := fmt.Sprint(plan.Torn); got != want {
		t.Fatalf("the plan has %q for torn, want %q", got, want)
	}
	if _, err := admin.Recover(ctx, plan); !errors.Is(err, client.ErrInvalid) {
		t.Fatalf("a recovery without a choice ended with %v", err)
	}
	plan.Choice = client.KeepWrites
	done, err := admin.Recover(ctx, plan)
	expect.NoError(t, err)
	if got := fmt.Sprint(done.Torn); got != want {
		t.Errorf("the recovery has %q for torn, want %q", got, want)
	}
	c.ctl.ok("get", "a").Prints("100")
	c.ctl.ok("get", "z").Prints("130")
	c.ctl.ok("get", "y").Prints("later")
}
