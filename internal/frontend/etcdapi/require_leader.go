package etcdapi

import (
	"context"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/frontend/forward"
)

const (
	// leaderProbePause is the time between two probes, and leaderPatience how long one waits. That outlasts an election.
	leaderProbePause = time.Second
	leaderPatience   = 5 * time.Second
)

// leaderProbe ends the streams that require a leader when their node has none, so that their callers go to another node rather
// than wait in silence. A node has a leader if it can read the revision counter. All its streams share one probe.
type leaderProbe struct{ lost *flow.Memo[bool] }

func newLeaderProbe(calls *forward.Calls) leaderProbe {
	return leaderProbe{lost: flow.NewMemo(func() (lost bool, keep time.Duration) {
		cluster, err := calls.Begin()
		if err != nil {
			return false, 0 // The node is stopping, which ends the streams too.
		}
		calls.End()
		ctx, cancel := context.WithTimeout(cluster.Life(), leaderPatience)
		defer cancel()
		_, err = cluster.EtcdHistory(ctx)
		return err != nil && cluster.Life().Err() == nil, leaderProbePause
	})}
}

// guard derives a stream's context. If the caller has asked for that, it ends with etcd's error when the leader is lost.
func (p leaderProbe) guard(ctx context.Context) (context.Context, context.CancelFunc) {
	if !slices.Contains(metadata.ValueFromIncomingContext(ctx, rpctypes.MetadataRequireLeaderKey), rpctypes.MetadataHasLeader) {
		return ctx, func() {}
	}
	ctx, end := context.WithCancelCause(ctx)
	go func() {
		for more := true; more; more = flow.Sleep(ctx, leaderProbePause) {
			if lost, _ := p.lost.Get(ctx); lost {
				end(rpctypes.ErrGRPCNoLeader)
			}
		}
	}()
	return ctx, func() { end(nil) }
}
