package chaos

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/test/chaos"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/mocknet"
)

var (
	duration = flag.Duration("chaos", 8*time.Second, "how long TestChaos goes on")
	seed     = flag.Uint64("chaos-seed", 0, "the seed of TestChaos, or 0 for any")
	race     = flag.Bool("race-in-nodes", false, "run the nodes under the race detector")
)

func TestChaos(t *testing.T) {
	expect.NoError(t, chaos.Run(t.Context(), chaos.Config{
		Program: sharddWithMockNames(t), Names: mocknet.Names(), EtcdLoad: newLoad,
		Seed: cmp.Or(*seed, uint64(rand.Uint32())), Duration: *duration, Logf: t.Logf,
	}))
}

func sharddWithMockNames(t *testing.T) string {
	dir := t.TempDir()
	overlay, err := chaos.WriteOverlay(dir, "cmd/shardd", mocknet.Names())
	expect.NoError(t, err)
	path := filepath.Join(dir, "shardd")
	args := []string{"-C", "../..", "build", "-overlay", overlay, "-o", path}
	if *race {
		args = append(args, "-race")
	}
	if output, err := exec.CommandContext(t.Context(), "go", append(args, "./cmd/shardd")...).CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return path
}
