package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/command"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/mocknet"
	"github.com/shardd/shardd/internal/test/processes"
	"github.com/shardd/shardd/internal/test/short"
)

// generous is the deadline of whatever must succeed. It is there to end a hang, and measures nothing.
const generous = 2 * time.Minute

var (
	binDir      string
	raceInNodes = flag.Bool("race-in-nodes", false, "build shardd with the race detector; with GORACE=halt_on_error=1 a race ends the node")
)

func TestMain(m *testing.M) {
	mocknet.Names()
	// Under nohup, or in a script's background, these are ignored, which the programs under test would inherit.
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	var err error
	binDir, err = os.MkdirTemp("", "shardd-e2e-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(binDir)
	m.Run()
}

var build = sync.OnceValues(func() ([]byte, error) { return goBuild("-o", binDir, "../cmd/...") })

func goBuild(args ...string) ([]byte, error) {
	cmd := exec.Command("go", append([]string{"build", "-trimpath"}, args...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if *raceInNodes {
		cmd.Args = slices.Insert(cmd.Args, 2, "-race")
		cmd.Env = append(cmd.Env, "CGO_ENABLED=1")
	}
	return cmd.CombinedOutput()
}

// program is the path of shardd or shardctl, built as make builds it. -short leaves out every test that needs one.
func program(t *testing.T, name string) string {
	t.Helper()
	short.Skip(t)
	if output, err := build(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return filepath.Join(binDir, name)
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), generous)
	t.Cleanup(cancel)
	return ctx
}

func await(t *testing.T, condition func() error) {
	t.Helper()
	expect.NoError(t, processes.Await(testContext(t), condition))
}

func goOutput(t *testing.T, args ...string) string {
	t.Helper()
	return strings.TrimSpace(execute(t, exec.CommandContext(t.Context(), "go", args...)).Want(0).Stdout)
}

// cluster is a test's nodes, with a client and a shardctl that know them all.
type cluster struct {
	*processes.Cluster
	t   *testing.T
	db  *client.Client
	ctl shardctl
}

// startNodes leaves the cluster uninitialised, and so without a client.
func startNodes(t *testing.T, count int, flags ...string) *cluster {
	t.Helper()
	nodes, err := processes.Start(program(t, "shardd"), count, flags...)
	expect.NoError(t, err)
	return adopt(t, nodes)
}

func adopt(t *testing.T, nodes *processes.Cluster) *cluster {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the nodes' logs:\n" + nodes.Logs())
		}
		nodes.Close()
	})
	return &cluster{Cluster: nodes, t: t, ctl: shardctl{t: t, endpoints: strings.Join(nodes.Endpoints(), ",")}}
}

// startCluster has the default settings, so it splits, merges and balances by itself.
func startCluster(t *testing.T, count int, flags ...string) *cluster {
	t.Helper()
	return startNodes(t, count, flags...).init()
}

// startFixedCluster keeps the layout that the test gives it.
func startFixedCluster(t *testing.T, count int, flags ...string) *cluster {
	t.Helper()
	c := startCluster(t, count, flags...)
	c.set("balance", "off")
	return c
}

func (c *cluster) init() *cluster {
	c.t.Helper()
	var err error
	c.db, err = c.Init(testContext(c.t))
	expect.NoError(c.t, err)
	c.t.Cleanup(func() { c.db.Close() })
	return c
}

func (c *cluster) set(name, value string) {
	c.t.Helper()
	c.ctl.ok("config", "set", name, value)
}

func (c *cluster) shards() []client.Shard {
	c.t.Helper()
	shards, err := c.db.Admin().Shards(testContext(c.t))
	expect.NoError(c.t, err)
	return shards
}

// systemShard waits until it has a leader.
func (c *cluster) systemShard() client.Shard {
	c.t.Helper()
	var shards []client.Shard
	await(c.t, func() (err error) {
		shards, err = c.db.Admin().SystemShards(testContext(c.t))
		if err == nil && (len(shards) == 0 || shards[0].Leader == 0) {
			return errors.New("the system shard has no leader")
		}
		return err
	})
	return shards[0]
}

func (c *cluster) allShards() []client.Shard {
	c.t.Helper()
	return append(c.shards(), c.systemShard())
}

// cut splits the key space into count shards, and returns a key in each.
func (c *cluster) cut(count int) (keys []string) {
	c.t.Helper()
	for i := range count {
		keys = append(keys, fmt.Sprintf("part/%03d", i))
	}
	expect.NoError(c.t, c.db.Admin().Split(testContext(c.t), keys[1:]...))
	return keys
}

// step logs how long a part of a test takes.
func step(t *testing.T, name string, run func()) {
	t.Helper()
	began := time.Now()
	run()
	t.Logf("%s: %v", name, time.Since(began).Round(10*time.Millisecond))
}

func (c *cluster) awaitHealthy() {
	c.t.Helper()
	expect.NoError(c.t, c.AwaitHealthy(testContext(c.t), c.db.Admin()))
}

func (c *cluster) locate(key string) client.Shard {
	c.t.Helper()
	shard, err := processes.Locate(testContext(c.t), c.db.Admin(), key)
	expect.NoError(c.t, err)
	return shard
}

func reservePorts(t *testing.T) *processes.Ports {
	t.Helper()
	ports, err := processes.ReservePorts()
	expect.NoError(t, err)
	t.Cleanup(ports.Release)
	return ports
}

// shardctl runs the built program against some endpoints. What needs no process of its own is tested in cmd/shardctl.
type shardctl struct {
	t         *testing.T
	endpoints string
	stdin     string
}

// nowhere is a shardctl whose endpoint is a port of the test's own, on which nothing listens.
func nowhere(t *testing.T) shardctl { return shardctl{t: t, endpoints: reservePorts(t).Address(0)} }

func (s shardctl) with(t *testing.T) shardctl { s.t = t; return s }

func (s shardctl) reading(stdin string) shardctl { s.stdin = stdin; return s }

func (s shardctl) command(args ...string) *exec.Cmd {
	path := program(s.t, "shardctl")
	cmd := exec.CommandContext(testContext(s.t), path, args...)
	cmd.Env = append(processes.Environ(), "SHARDCTL_ENDPOINTS="+s.endpoints)
	cmd.Stdin = strings.NewReader(s.stdin)
	return cmd
}

func (s shardctl) run(args ...string) outcome {
	s.t.Helper()
	return execute(s.t, s.command(args...))
}

// ok runs a command that must succeed.
func (s shardctl) ok(args ...string) outcome {
	s.t.Helper()
	return s.run(args...).Want(0)
}

type outcome = command.Outcome[int]

// execute captures standard output unless cmd has one.
func execute(t *testing.T, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stderr = &stderr
	if cmd.Stdout == nil {
		cmd.Stdout = &stdout
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	line := fmt.Sprintf("%s %.60q", filepath.Base(cmd.Path), cmd.Args[1:])
	return outcome{T: t, Line: line, Code: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
}
