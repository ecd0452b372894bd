package programs

import (
	"context"
	"os/exec"
	"testing"

	"github.com/shardd/shardd/compat/internal/rig"
)

func TestNodesEtcd3(t *testing.T) {
	t.Parallel()
	store := rig.For(t, rig.Options{Cuts: []string{"fruit/b", "account/b", "leased/b"}})
	ctx, cancel := context.WithTimeout(t.Context(), rig.Generous)
	defer cancel()
	output, err := exec.CommandContext(ctx, "node", append([]string{"testdata/node/client.js"}, store.URLs()...)...).CombinedOutput()
	if err != nil || string(output) != "done\n" {
		t.Fatalf("node: %v\n%s", err, output)
	}
}
