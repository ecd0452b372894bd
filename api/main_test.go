package api_test

import (
	"context"

	"github.com/shardd/shardd/internal/devcluster"
)

// exampleNode stands in for a cluster that is running.
func exampleNode() (ctx context.Context, address string, stop func()) {
	ctx, cluster, stop := devcluster.ForExample()
	return ctx, cluster.Endpoints[0], stop
}
