package e2e

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

func TestFilesAndCountersSurviveReshardingAndKillingEveryNode(t *testing.T) {
	t.Parallel()
	files := readTree(t, filepath.Join(goOutput(t, "env", "GOROOT"), "src"), "net")
	c := startFixedCluster(t, 4)
	ctx, admin := testContext(t), c.db.Admin()
	var puts errgroup.Group
	for path, content := range files {
		puts.Go(func() error {
			_, err := c.db.Put(ctx, path, content)
			return err
		})
	}
	expect.NoError(t, puts.Wait())

	// Each of the four shards will hold a quarter of the files, and one counter.
	paths := slices.Sorted(maps.Keys(files))
	var starts, counterKeys []string
	for quarter := range 4 {
		starts = append(starts, paths[quarter*len(paths)/4])
		counterKeys = append(counterKeys, starts[quarter]+"#count")
	}
	writers := startCounters(t, c.db, counterKeys...)
	for _, key := range starts[1:] {
		writers.awaitProgress()
		expect.NoError(t, admin.Split(ctx, key))
	}

	writers.awaitProgress()
	moved := c.locate(starts[1])
	_, outsider := c.Roles(moved)
	expect.NoError(t, admin.Move(ctx, moved.ID, moved.Leader, outsider.ID))

	writers.awaitProgress()
	handed := c.locate(starts[2])
	follower, _ := c.Roles(handed)
	expect.NoError(t, admin.Transfer(ctx, handed.ID, follower.ID))

	writers.awaitProgress()
	for _, node := range c.Nodes {
		node.Kill()
	}
	for _, node := range c.Nodes {
		expect.NoError(t, node.Start())
	}
	writers.awaitProgress()
	c.awaitHealthy()

	// A new client has no routes or revisions from before to lean on.
	fresh, err := client.Dial(ctx, client.Config{Endpoints: []string{outsider.Address}})
	expect.NoError(t, err)
	defer fresh.Close()
	writers.verify(fresh)
	verifyFiles(t, fresh, files)
	shards, err := admin.Shards(ctx)
	expect.NoError(t, err)
	if len(shards) != 4 || !slices.Contains(shards[1].Replicas, outsider.ID) || slices.Contains(shards[1].Replicas, moved.Leader) {
		t.Errorf("got shards %+v, want 4, the second moved from %v to %v", shards, moved.Leader, outsider.ID)
	}
}

func readTree(t *testing.T, root, dir string) map[string][]byte {
	t.Helper()
	files, tree := map[string][]byte{}, os.DirFS(root)
	expect.NoError(t, fs.WalkDir(tree, dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path], err = fs.ReadFile(tree, path)
		}
		return err
	}))
	if len(files) < 100 {
		t.Fatalf("found only %d files in %s", len(files), filepath.Join(root, dir))
	}
	return files
}

// verifyFiles reads every file by itself, and all of them in one scan.
func verifyFiles(t *testing.T, db *client.Client, files map[string][]byte) {
	t.Helper()
	ctx := testContext(t)
	for path, content := range files {
		kv, err := db.Get(ctx, path)
		expect.NoError(t, err)
		if !bytes.Equal(kv.Value, content) {
			t.Errorf("%s reads back differently: %d bytes, and %d were stored", path, len(kv.Value), len(content))
		}
	}
	scanned := map[string][]byte{}
	for kv, err := range db.Scan(ctx, client.Range{}) {
		expect.NoError(t, err)
		if !strings.HasSuffix(kv.Key, "#count") {
			scanned[kv.Key] = kv.Value
		}
	}
	if !maps.EqualFunc(scanned, files, bytes.Equal) {
		t.Errorf("a scan found %d files, which differ from the %d stored", len(scanned), len(files))
	}
}

func TestDevKeepsItsDataOverARestart(t *testing.T) {
	t.Parallel()
	ports, dir := reservePorts(t), t.TempDir()
	ctl := shardctl{t: t, endpoints: ports.Address(0)}
	start := func(name string) *processes.Process {
		dev, err := processes.StartProcess(filepath.Join(dir, name+".log"), program(t, "shardd"),
			"dev", "--port", strconv.Itoa(ports.Port(0)), "--data", filepath.Join(dir, "data"))
		expect.NoError(t, err)
		t.Cleanup(dev.Kill)
		await(t, func() error {
			if dev.Exited() {
				t.Fatalf("shardd dev exited:\n%s", dev.Log())
			}
			if log := dev.Log(); !strings.Contains(log, "shardctl put") {
				return errors.New("shardd dev has printed no commands to try:\n" + log)
			}
			return nil
		})
		return dev
	}

	dev := start("first")
	ctl.ok("put", "greeting", "hello")
	ctl.ok("split", "m")
	if code := dev.Terminate(); code != 0 {
		t.Fatalf("exit %d after SIGTERM, want 0:\n%s", code, dev.Log())
	}

	// While this process handles SIGHUP, its children do not inherit an order to ignore it, as under nohup.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	dev = start("second")
	signal.Stop(hangups)
	ctl.ok("get", "greeting").Prints("hello")
	ctl.ok("status", "--wait", "--json").Shows(`"nodes":4`, `"shards":2`)
	dev.HangUp()
	await(t, func() error {
		if !dev.Exited() {
			return errors.New("shardd dev outlives its terminal")
		}
		return nil
	})
	if code := dev.Wait(); code != 0 {
		t.Errorf("exit %d after SIGHUP, want 0:\n%s", code, dev.Log())
	}
}
