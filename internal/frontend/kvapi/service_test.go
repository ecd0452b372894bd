package kvapi

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/forward"
	"github.com/shardd/shardd/internal/kv"
)

// cutOff serves a cluster that never answers.
func cutOff(t *testing.T) *Service {
	cluster := kv.ForNode(kv.Home{Node: 1, Open: func(context.Context) (kv.Stream, error) { return nil, errors.New("cut off") }})
	t.Cleanup(func() { cluster.Close() })
	return New(forward.NewCalls(func() (*kv.Conn, error) { return cluster, nil }))
}

type silentWatch struct {
	api.KV_WatchServer
	ctx context.Context
}

func (w silentWatch) Context() context.Context { return w.ctx }

func TestAWatchHasNoTimeoutAndEndsAtDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ended := cutOff(t), make(chan error, 1)
		go func() { ended <- s.Watch(&api.WatchRequest{}, silentWatch{ctx: t.Context()}) }()
		time.Sleep(3 * forward.DefaultTimeout)
		began := time.Now()
		s.calls.Drain(t.Context())
		if err := <-ended; !errors.Is(err, forward.ErrStopping) || time.Since(began) > 10*time.Millisecond {
			t.Errorf("the watch ended with %v after %v", err, time.Since(began))
		}
	})
}

func TestADeletionWithoutProgressTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		_, err := cutOff(t).DeleteRange(t.Context(), &api.DeleteRangeRequest{All: true})
		if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "deadline exceeded") || time.Since(began) != forward.DefaultTimeout {
			t.Errorf("it ended with %v after %v", err, time.Since(began))
		}
	})
}
