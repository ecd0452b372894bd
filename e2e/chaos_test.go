package e2e

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/test/chaos"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/mocknet"
	"github.com/shardd/shardd/internal/test/short"
)

var (
	chaosDuration = flag.Duration("chaos", 8*time.Second, "how long TestChaos goes on")
	chaosSeed     = flag.Uint64("chaos-seed", 0, "the seed of TestChaos, or 0 for any")
)

func TestChaos(t *testing.T) {
	t.Parallel()
	expect.NoError(t, chaos.Run(t.Context(), chaos.Config{
		Program: sharddWithMockNames(t), Names: mocknet.Names(),
		Seed: cmp.Or(*chaosSeed, uint64(rand.Uint32())), Duration: *chaosDuration, Logf: t.Logf,
	}))
}

// sharddWithMockNames builds a shardd that asks this process's name server.
func sharddWithMockNames(t *testing.T) string {
	short.Skip(t)
	dir := t.TempDir()
	overlay, err := chaos.WriteOverlay(dir, "../cmd/shardd", mocknet.Names())
	expect.NoError(t, err)
	path := filepath.Join(dir, "shardd")
	if output, err := goBuild("-overlay", overlay, "-o", path, "../cmd/shardd"); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return path
}
