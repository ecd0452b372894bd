package e2e

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/chaos"
)

var (
	chaosDuration = flag.Duration("chaos", 8*time.Second, "how long TestChaos goes on")
	chaosSeed     = flag.Uint64("chaos-seed", 0, "the seed of TestChaos, or 0 for any")
)

func TestChaos(t *testing.T) {
	t.Parallel()
	check(t, chaos.Run(t.Context(), chaos.Config{
		Program: program(t, "shardd"), Seed: cmp.Or(*chaosSeed, uint64(rand.Uint32())), Duration: *chaosDuration, Logf: t.Logf,
	}))
}
