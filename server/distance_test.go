package server_test

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/test/mocknet"
)

func TestTheFirstStatusWaitsForAConnectionToANodeThatIsHeard(t *testing.T) {
	r := newRig(t)
	near := r.cluster(1, 1)[0]
	var slow atomic.Bool
	free, err := net.Listen("tcp", r.anyPort)
	r.must(err)
	proxy, err := mocknet.StartProxy(r.anyPort, free.Addr().String(), mocknet.Path{
		Tap: func(io.Writer) (requests, replies func(io.Reader) io.Reader) {
			if slow.Load() {
				time.Sleep(1600 * time.Millisecond) // Four round trips of 400 ms.
			}
			return nil, nil
		},
	})
	r.must(err)
	r.Cleanup(proxy.Close)
	r.must(free.Close())
	cfg := r.config(near)
	cfg.Listen, cfg.Advertise = free.Addr().String(), proxy.Addr()
	r.awaitHealthy(r.start(cfg), 2)
	admin := r.dial(near).Admin()

	slow.Store(true)
	status, err := admin.Status(r.ctx)
	if r.must(err); status.Live != 2 || len(status.Problems) > 0 {
		t.Errorf("the status is %+v", status)
	}
}
