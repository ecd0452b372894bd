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

	"github.com/shardd/shardd/internal/test/processes"
)

// None of these may need a cluster, so there is none.
func TestWrongUsageIsExit2(t *testing.T) {
	t.Parallel()
	ctl := nowhere(t)
	for line, words := range map[string][]string{
		"gte k":                                {`unknown command "gte"`, "get"},
		"help gte":                             {`unknown command "gte"`},
		"get k --nope":                         {"--nope", "shardctl get --help"},
		"get":                                  {"get KEY"},
		"get a b":                              {`"b"`, "get KEY"},
		"get k --timeout soon":                 {"--timeout", "10s"},
		"get k --json=perhaps":                 {"--json", "true or false"},
		"get k --endpoints http://127.0.0.1:1": {"not a host and a port"},
		"get k --certs absent":                 {"absent/ca.crt", "shardctl certs create"},
		"scan --limit ten":                     {"--limit", "whole number"},
		"import absent.json":                   {"absent.json"},
		"restore absent --verify":              {"no directory absent"},
		"restore doc.go --verify":              {"is a file"},
		"get k --timeout 0":                    {"--timeout", "above zero"},
		"get k --endpoints 127.0.0.1":          {"port"},
		"get --hex xyz":                        {"hexadecimal"},
		"put k v --if-absent --if-revision 1":  {"if-absent", "if-revision"},
		"del k --if-revision -1":               {"--if-revision"},
		"add k 1.5":                            {"whole number"},
		"add k 9223372036854775808":            {"64 bits"},
		"add k -5 --timeout":                   {"--timeout", "needs an argument"},
		"scan users/":                          {`"users/"`},
		"scan --prefix a --from b":             {"prefix", "from"},
		"scan --from b --to a":                 {"lower bound"},
		"scan --limit -1":                      {"--limit"},
		"init --replicas 2":                    {"1, 3, 5 or 7"},
		"split":                                {"no keys"},
		"split --file absent.txt":              {"absent.txt"},
		"move 2 --from n1":                     {`"to"`},
		"transfer two --to n1":                 {"shardctl shards"},
		"bench delete":                         {"mixed"},
		"bench --callers 0":                    {"callers"},
		"completion csh":                       {"zsh"},
	} {
		ctl.run(strings.Fields(line)...).want(2, words...).prints("")
	}
	ctl.run("get", "").want(2, "empty")
	ctl.run("put", strings.Repeat("k", 4097), "v").want(2, "4097", "4096")
	ctl.reading(strings.Repeat("v", 4<<20+1)).run("put", "k").want(2, "4194305", "4194304")
}

func TestNoNodeAtTheEndpoint(t *testing.T) {
	t.Parallel()
	ctl := nowhere(t)
	ctl.run("put", "k", "v", "--timeout=300ms").want(3, ctl.endpoints, "shardd dev")
}

func TestAClusterThatIsNotInitialisedSaysSo(t *testing.T) {
	t.Parallel()
	ctl := startNodes(t, 3).ctl
	for _, line := range []string{"get k", "put k v", "scan", "status", "nodes", "split m"} {
		// With this --timeout, waiting for it would fail the test.
		ctl.run(append(strings.Fields(line), "--timeout=1h")...).want(3, "shardctl init")
	}
	ctl.ok("init", "--json").prints(`{"created":true}` + "\n")
	ctl.ok("put", "k", "v")
	ctl.ok("init", "--replicas=5", "--json").prints(`{"created":false}` + "\n")
	ctl.ok("get", "k").prints("v")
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
		runShardd(t, "start", "--data", t.TempDir(), "--listen", ports.Address(0), "--nope").want(2, "--nope", "--help")
		runShardd(t, "start", "--data", t.TempDir(), "--listen", ports.Address(0), "--memory", "lots").want(2, "--memory")
	})
	t.Run("directory in use", func(t *testing.T) {
		runShardd(t, "start", "--data", follower.Data, "--listen", ports.Address(0)).want(2, follower.Data, "in use")
	})
	t.Run("port taken", func(t *testing.T) {
		taken, err := net.Listen("tcp", ports.Address(1))
		check(t, err)
		defer taken.Close()
		runShardd(t, "start", "--data", t.TempDir(), "--listen", ports.Address(1)).want(2, ports.Address(1), "--listen")
	})
	t.Run("node of another cluster", func(t *testing.T) {
		dir := t.TempDir()
		stranger, err := processes.StartProcess(filepath.Join(dir, "log"), program(t, "shardd"), "start",
			"--data", filepath.Join(dir, "data"), "--listen", ports.Address(2), "--cluster", "green", "--join", follower.Address)
		check(t, err)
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
		ctl.run("move", id, "--from", leader, "--to", follower.ID.String()).want(2, follower.ID.String(), "already has a replica")
		ctl.run("move", "999", "--from", leader, "--to", outsider.ID.String()).want(2, "999", "shardctl shards")
		ctl.run("move", id, "--from", leader, "--to", "n9").want(2, "n9", "shardctl nodes")
		ctl.run("transfer", id, "--to", outsider.ID.String()).want(2, outsider.ID.String(), "replica")
		ctl.run("transfer", id, "--to", "127.0.0.1").want(2, "n1,n2,n3,n4")
	})
	t.Run("move to a node that is down", func(t *testing.T) {
		outsider.Kill()
		c.ctl.with(t).run("move", id, "--from", leader, "--to", outsider.ID.String(), "--timeout=1h").want(3, outsider.ID.String(), "down")
		check(t, outsider.Start())
	})

	c.awaitHealthy()
	c.ctl.ok("status", "--json").shows(`"nodes":4`, `"shards":2`)
	c.ctl.ok("get", "k").prints("v")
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
