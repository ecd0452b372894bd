package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// tearLog makes a killed node's directory look as after a power cut that took synced writes: its newest log ends in the
// middle of some text, and the record of its syncs is an earlier one, with one of its two copies torn.
func tearLog(t *testing.T, node *processes.Node, text string, syncRecord []byte) {
	logs, err := filepath.Glob(filepath.Join(node.Data, "pebble", "*.log"))
	expect.NoError(t, err)
	newest := slices.Max(logs)
	log, err := os.ReadFile(newest)
	expect.NoError(t, err)
	at := bytes.Index(log, []byte(text))
	if at < 0 {
		t.Fatalf("%s does not hold %q", newest, text)
	}
	expect.NoError(t, os.Truncate(newest, int64(at)))
	syncRecord[0] ^= 1
	expect.NoError(t, os.WriteFile(filepath.Join(node.Data, "shardd.synced"), syncRecord, 0o600))
}

func awaitText(t *testing.T, text string, read func() string) {
	t.Helper()
	await(t, func() error {
		if got := read(); !strings.Contains(got, text) {
			return fmt.Errorf("%q is not in:\n%s", text, got)
		}
		return nil
	})
}

func TestANodeThatLostWritesElectsNoLeaderWithoutThemAndIsCaughtUp(t *testing.T) {
	c := startCluster(t, 3)
	intact, damaged, behind := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	c.transfer(c.locate("k"), intact)
	behind.Terminate()
	damaged.Freeze()
	syncRecord, err := os.ReadFile(filepath.Join(damaged.Data, "shardd.synced"))
	expect.NoError(t, err)
	damaged.Thaw()
	const puts = 30
	for i := range puts {
		_, err := c.db.Put(testContext(t), fmt.Sprint("k", i), fmt.Appendf(nil, "value %02d", i))
		expect.NoError(t, err)
	}
	damaged.Kill()
	intact.Terminate() // It saves how many syncs it has seen of the other.
	tearLog(t, damaged, "value 05", syncRecord)

	expect.NoError(t, damaged.Start())
	expect.NoError(t, behind.Start())
	awaitText(t, "waiting for every replica", func() string { return c.ctl.run("status").Stdout })
	briefly, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if kv, err := c.db.Get(briefly, "k0"); err == nil {
		t.Errorf("the two nodes that lack writes serve %q", kv.Value)
	}

	expect.NoError(t, intact.Start())
	awaitText(t, "no replica is in doubt any more", damaged.Log)
	intact.Kill()
	for i := range puts {
		kv, err := c.db.Get(testContext(t), fmt.Sprint("k", i))
		expect.NoError(t, err)
		if want := fmt.Sprintf("value %02d", i); string(kv.Value) != want {
			t.Errorf("got %q, want %q", kv.Value, want)
		}
	}
}
