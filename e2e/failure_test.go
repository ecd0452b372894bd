package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

func TestCallersSeeNoErrorWhenALeaderIsLost(t *testing.T) {
	t.Parallel()
	faults := map[string]struct {
		strike func(*processes.Node)
		heal   func(*processes.Node) error
	}{
		"killed": {func(n *processes.Node) { n.Kill() }, (*processes.Node).Start},
		"frozen": {func(n *processes.Node) { n.Freeze() }, func(n *processes.Node) error { n.Thaw(); return nil }},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			c := startFixedCluster(t, 3)
			expect.NoError(t, c.db.Admin().Split(testContext(t), "m"))
			writers := startCounters(t, c.db, "a", "z")
			// The second strike leaves a majority only if the first victim has come back to work.
			for range 2 {
				writers.awaitProgress()
				leader := c.Node(c.locate("a").Leader)
				fault.strike(leader)
				writers.awaitProgress()
				c.ctl.ok("add", "by-shardctl", "1")
				expect.NoError(t, fault.heal(leader))
				c.awaitHealthy()
			}
			writers.verify(c.db)
			c.ctl.ok("get", "by-shardctl").Prints("2")
		})
	}
}

func TestWithNoMajorityACallFailsAtItsDeadlineAndNamesWhatIsDown(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 4)
	c.ctl.ok("put", "k", "before")
	shard := c.locate("k")
	follower, outsider := c.Roles(shard)
	down := []*processes.Node{c.Node(shard.Leader), follower}
	named := []string{fmt.Sprintf("shard %d", shard.ID)}
	for _, node := range down {
		node.Kill()
		named = append(named, node.ID.String())
	}

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err := c.db.Get(ctx, "k")
	if !errors.Is(err, client.ErrUnavailable) || ctx.Err() == nil {
		t.Fatalf("got %v, want ErrUnavailable, and not before the deadline", err)
	}
	for _, word := range named {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("the error lacks %q: %v", word, err)
		}
	}

	c.ctl.run("--timeout=2s", "get", "k").Want(3, named...)
	c.ctl.run("--timeout=2s", "scan").Want(3, named...)
	c.ctl.run("status", "--json").Want(1).Shows(`"healthy":false`, `"live":2`, `"unavailable":1`, `"can_lose":0`)
	put := c.ctl.run("--timeout=2s", "put", "k", "during")
	put.Want(max(3, min(put.Code, 4)), named...)
	move := c.ctl.run("--timeout=2s", "move", fmt.Sprint(shard.ID), "--from", follower.ID.String(), "--to", outsider.ID.String())
	move.Want(max(3, min(move.Code, 4)), named...)

	for _, node := range down {
		expect.NoError(t, node.Start())
	}
	c.ctl.ok("status", "--wait")
	// Exit 3 promises that nothing was changed, and 4 promises neither.
	if value := c.ctl.ok("get", "k").Stdout; value != "before" && (value != "during" || put.Code != 4) {
		t.Errorf("the value is %q after a put that exited %d", value, put.Code)
	}
}
