package e2e

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// cmd/shardctl has the table of wrong usage. This shows that the exit code and the two streams reach a caller.
func TestWrongUsageIsExit2(t *testing.T) {
	t.Parallel()
	ctl := nowhere(t)
	ctl.run("gte", "k").Want(2, `unknown command "gte"`).Prints("")
	ctl.run("get", "k", "--nope").Want(2, "--nope").Prints("")
}

func TestRefusalsLeaveARunningClusterAsItWas(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 4, "--cluster", "blue")
	c.ctl.ok("put", "k", "v")
	c.ctl.ok("split", "m")
	c.awaitHealthy()
	shard := c.locate("k")
	id, leader := fmt.Sprint(shard.ID), shard.Leader.String()
	follower, outsider := c.Roles(shard)
	ports := reservePorts(t)

	t.Run("bad flag", func(t *testing.T) {
		runShardd(t, "start", "--data", t.TempDir(), "--listen", ports.Address(0), "--nope").Want(2, "--nope", "--help")
		runShardd(t, "start", "--data", t.TempDir(), "--listen", ports.Address(0), "--memory", "lots").Want(2, "--memory")
	})
	t.Run("directory in use", func(t *testing.T) {
		runShardd(t, "start", "--data", follower.Data, "--listen", ports.Address(0)).Want(2, follower.Data, "in use")
	})
	t.Run("port taken", func(t *testing.T) {
		taken, err := net.Listen("tcp", ports.Address(1))
		expect.NoError(t, err)
		defer taken.Close()
		runShardd(t, "start", "--data", t.TempDir(), "--listen", ports.Address(1)).Want(2, ports.Address(1), "--listen")
	})
	t.Run("node of another cluster", func(t *testing.T) {
		dir := t.TempDir()
		stranger, err := processes.StartProcess(filepath.Join(dir, "log"), program(t, "shardd"), "start",
			"--data", filepath.Join(dir, "data"), "--listen", ports.Address(2), "--cluster", "green", "--join", follower.Address)
		expect.NoError(t, err)
		defer stranger.Kill()
		await(t, func() error {
			if log := stranger.Log(); !strings.Contains(log, "blue") || !strings.Contains(log, "--cluster") {
				return errors.New("the node has not named the other cluster and the flag:\n" + log)
			}
			return nil
		})
	})
	t.Run("split at a boundary", func(t *testing.T) { c.ctl.with(t).ok("split", "m") })
	t.Run("move or transfer that makes no sense", func(t *testing.T) {
		ctl := c.ctl.with(t)
		ctl.run("move", id, "--from", leader, "--to", follower.ID.String()).Want(2, follower.ID.String(), "already has a replica")
		ctl.run("move", "999", "--from", leader, "--to", outsider.ID.String()).Want(2, "999", "shardctl shards")
		ctl.run("move", id, "--from", leader, "--to", "n9").Want(2, "n9", "shardctl nodes")
		ctl.run("transfer", id, "--to", outsider.ID.String()).Want(2, outsider.ID.String(), "replica")
		ctl.run("transfer", id, "--to", "127.0.0.1").Want(2, "n1,n2,n3,n4")
	})
	t.Run("move to a node that is down", func(t *testing.T) {
		outsider.Kill()
		c.ctl.with(t).run("move", id, "--from", leader, "--to", outsider.ID.String(), "--timeout=1h").Want(3, outsider.ID.String(), "down")
		expect.NoError(t, outsider.Start())
	})

	c.awaitHealthy()
	c.ctl.ok("status", "--json").Shows(`"nodes":4`, `"shards":2`)
	c.ctl.ok("get", "k").Prints("v")
	if after := c.locate("k"); !slices.Equal(after.Replicas, shard.Replicas) || len(after.Learners) > 0 {
		t.Errorf("the shard changed from %+v to %+v", shard, after)
	}
}

// runShardd runs a node that is expected to exit by itself.
func runShardd(t *testing.T, args ...string) outcome {
	t.Helper()
	path := program(t, "shardd")
	cmd := exec.CommandContext(testContext(t), path, args...)
	cmd.Env = processes.Environ()
	return execute(t, cmd)
}
