package e2e

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

var damagePlaces = flag.Int("places", 0, "cut and flip each file of a directory at its ends and at this many places between, and not only at one")

// files are the contents of a directory, by their paths in it.
type files map[string][]byte

func filesIn(t *testing.T, dir string) files {
	found, root := files{}, os.DirFS(dir)
	expect.NoError(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found[name], err = fs.ReadFile(root, name)
		}
		return err
	}))
	return found
}

// install gives a stopped node these files, and an empty log.
func (f files) install(t *testing.T, node *processes.Node) {
	expect.NoError(t, errors.Join(os.RemoveAll(node.Data), os.RemoveAll(node.Data+".log")))
	for name, data := range f {
		path := filepath.Join(node.Data, name)
		expect.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)))
	}
}

// damage is other contents for a file, or none if they are nil.
type damage struct {
	file, how string
	data      []byte
}

func deleted(file string) damage { return damage{file: file, how: "deleted"} }

func (f files) cutShort(file string, at int) damage {
	return damage{file: file, how: fmt.Sprint("cut short at ", at), data: f[file][:at]}
}

func (f files) flipped(file string, at int) damage {
	data := slices.Clone(f[file])
	data[at] ^= 1 << (at % 8)
	return damage{file: file, how: fmt.Sprint("with a bit flipped at ", at), data: data}
}

func (f files) with(d damage) files {
	changed := maps.Clone(f)
	changed[d.file] = d.data
	if d.data == nil {
		delete(changed, d.file)
	}
	return changed
}

// sweep has the damages of each file.
func (f files) sweep(t *testing.T) (all [][]damage) {
	random, names := rand.New(rand.NewPCG(1, 1)), slices.Sorted(maps.Keys(f))
	for _, kind := range []string{".log", ".sst", ".blob", "MANIFEST", "OPTIONS", "marker"} {
		if !strings.Contains(fmt.Sprint(names), kind) {
			t.Fatalf("there is no %s file among %v", kind, names)
		}
	}
	for _, file := range names {
		damages := []damage{deleted(file)}
		if used := len(bytes.TrimRight(f[file], "\x00")); used > 0 {
			places := random.Perm(used)[:min(max(*damagePlaces, 1), used)]
			if *damagePlaces > 0 {
				places = append(places, 0, used-1)
			}
			for _, at := range places {
				damages = append(damages, f.cutShort(file, at), f.flipped(file, at))
			}
		}
		all = append(all, damages)
	}
	return all
}

// lossOf has three ways for a log to lose the write of a value, and all that follows it.
func (f files) lossOf(t *testing.T, value []byte) []damage {
	for _, file := range slices.Backward(slices.Sorted(maps.Keys(f))) {
		if at := bytes.Index(f[file], value); at >= 0 && filepath.Ext(file) == ".log" {
			return []damage{deleted(file), f.cutShort(file, at), f.flipped(file, at)}
		}
	}
	t.Fatalf("no log holds %q", value)
	return nil
}

// contents are the keys and values that a cluster has acknowledged.
type contents map[string][]byte

// write adds small values, and ones that are large enough for blob files. It returns the last.
func (l contents) write(c *cluster) (value []byte) {
	for i := range 12 {
		key := fmt.Sprintf("k/%03d", len(l))
		value = bytes.Repeat([]byte("value of "+key), []int{200, 1, 1}[i%3])
		_, err := c.db.Put(testContext(c.t), key, value)
		expect.NoError(c.t, err)
		l[key] = value
	}
	return value
}

// servedBy fails if the cluster answers with anything else. It reports false if the suspect exits before there is an answer.
func (l contents) servedBy(t *testing.T, c *cluster, suspect *processes.Node) bool {
	t.Helper()
	ctx, cancel := context.WithCancel(testContext(t))
	defer cancel()
	if suspect != nil {
		process := suspect.Process
		go func() {
			process.Wait()
			cancel()
		}()
	}
	served, err := readKeys(ctx, c)
	if err != nil && suspect != nil && suspect.Exited() {
		return false
	}
	expect.NoError(t, err)
	if !maps.EqualFunc(l, served, bytes.Equal) {
		t.Fatalf("the cluster serves %d keys of %d, or other values", len(served), len(l))
	}
	return true
}

// readKeys has a client of its own, since each case takes the cluster back in time.
func readKeys(ctx context.Context, c *cluster) (served contents, err error) {
	err = processes.Await(ctx, func() error {
		db, err := client.Dial(ctx, c.ClientConfig())
		if err != nil {
			return err
		}
		defer db.Close()
		served = contents{}
		for row, err := range db.Scan(ctx, client.Prefix("k/")) {
			if err != nil {
				return err
			}
			served[row.Key] = row.Value
		}
		return nil
	})
	return served, err
}

// wantBlame checks that a node which has exited names the damaged file, and did not panic.
func wantBlame(t *testing.T, node *processes.Node, d damage) {
	t.Helper()
	name := filepath.Base(d.file)
	if parts := strings.Split(name, "."); parts[0] == "marker" {
		name = "marker." + parts[1] // The rest of the name went with the file.
	}
	if log := node.Log(); !strings.Contains(log, name) || strings.Contains(log, "panic") {
		t.Fatalf("the node exited with %d:\n%s", node.Wait(), node.LogTail())
	}
}

func wantRefusal(t *testing.T, node *processes.Node, d damage, given files) {
	t.Helper()
	wantBlame(t, node, d)
	if code := node.Wait(); code != 2 {
		t.Fatalf("the node did not refuse to start, but exited with %d:\n%s", code, node.LogTail())
	}
	if !maps.EqualFunc(given, filesIn(t, node.Data), bytes.Equal) {
		t.Fatal("the node refused its directory, and changed it")
	}
}

func TestDamageAfterACleanStopIsHarmlessOrRefused(t *testing.T) {
	t.Parallel()
	c, written := startNodes(t, 1), contents{}
	node := c.Nodes[0]
	var err error
	c.db, err = c.InitWith(testContext(t), 1)
	expect.NoError(t, err)
	// Each start turns the log into tables and blob files, and begins a manifest.
	for range 2 {
		written.write(c)
		c.ctl.ok("check") // This has the replica store what it has applied.
		node.Terminate()
		expect.NoError(t, node.Start())
	}
	last := written.write(c)
	c.db.Close()
	node.Terminate()

	whole := filesIn(t, node.Data)
	for _, d := range slices.Concat(append(whole.sweep(t), whole.lossOf(t, last))...) {
		t.Run(d.file+" "+d.how, func(t *testing.T) {
			whole.with(d).install(t, node)
			expect.NoError(t, node.Start())
			defer node.Kill()
			if !written.servedBy(t, c, node) {
				wantRefusal(t, node, d, whole.with(d))
			}
		})
	}
}

// Two nodes hold the last writes. One is damaged and the other away, and the third would vote for anybody.
func TestDamageAfterAKillLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	c, written := startFixedCluster(t, 3), contents{}
	away, damaged, behind := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	c.transfer(c.locate("k/"), away)
	for range 2 {
		written.write(c)
		c.ctl.ok("check") // This has every replica store what it has applied.
		damaged.Terminate()
		expect.NoError(t, damaged.Start())
		c.awaitHealthy()
	}
	behind.Terminate()
	last := written.write(c)
	away.Freeze()
	damaged.Kill()
	away.Kill()

	before := map[*processes.Node]files{}
	for _, node := range c.Nodes {
		before[node] = filesIn(t, node.Data)
	}
	whole := before[damaged]
	startTwo := func(t *testing.T, given files) {
		before[damaged] = given
		for node, files := range before {
			files.install(t, node)
		}
		t.Cleanup(func() {
			for _, node := range c.Nodes {
				node.Kill()
			}
		})
		expect.NoError(t, errors.Join(damaged.Start(), behind.Start()))
	}

	t.Run("with no damage, two nodes serve", func(t *testing.T) {
		startTwo(t, whole)
		written.servedBy(t, c, nil)
	})
	damages := whole.lossOf(t, last)
	for i, ofFile := range whole.sweep(t) {
		if *damagePlaces == 0 {
			ofFile = ofFile[i%len(ofFile):][:1] // Each takes a second, so the files take turns at the three kinds.
		}
		damages = append(damages, ofFile...)
	}
	for _, d := range damages {
		t.Run(d.file+" "+d.how, func(t *testing.T) {
			startTwo(t, whole.with(d))
			if written.servedBy(t, c, damaged) {
				return
			}
			wantBlame(t, damaged, d)
			if damaged.Wait() == 2 {
				wantRefusal(t, damaged, d, whole.with(d))
			}
			expect.NoError(t, away.Start())
			written.servedBy(t, c, nil)
		})
	}
}
