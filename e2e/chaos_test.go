package e2e

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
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

const useMockNames = `package main

import (
	"github.com/shardd/shardd/internal/test/mocknet"
)

func init() { mocknet.UseNameServer(%q) }
`

// sharddWithMockNames builds shardd with one more file, which has it ask this process's name server.
// Otherwise that would take a mount over /etc/resolv.conf, and so privileges.
func sharddWithMockNames(t *testing.T) string {
	short.Skip(t)
	dir := t.TempDir()
	source, overlay, path := filepath.Join(dir, "names.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "shardd")
	expect.NoError(t, os.WriteFile(source, fmt.Appendf(nil, useMockNames, mocknet.Names().Addr()), 0o600))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {"../cmd/shardd/mock_names.go": source}})
	expect.NoError(t, err)
	expect.NoError(t, os.WriteFile(overlay, replacements, 0o600))
	if output, err := goBuild("-overlay", overlay, "-o", path, "../cmd/shardd"); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return path
}
