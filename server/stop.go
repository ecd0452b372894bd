package server

import (
	"context"
	"errors"
	"math"
	"time"

	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
)

const (
	// stopPatience is how long a node that is stopping waits for a handover, or for its last plain calls, in vain.
	stopPatience  = time.Second
	handOverPause = 5 * time.Millisecond
)

// The reasons to stop, besides ErrRetired and ErrCopy.
var (
	errClosed         = errors.New("closed")
	errClosedTogether = errors.New("closed with the whole cluster")
)

// Close hands the node's leaderships over to other nodes and answers the plain calls in progress, waiting about a second
// at most for either to make progress. It then stops the node and releases its ports and its directory.
// It may be called more than once.
func (s *Server) Close() error { return closeFor(errClosed, s) }

// CloseCluster closes nodes that are a whole cluster. As none remains to take over, they hand nothing over.
func CloseCluster(nodes ...*Server) error { return closeFor(errClosedTogether, nodes...) }

func closeFor(reason error, nodes ...*Server) (err error) {
	for _, s := range nodes {
		s.stop(reason)
	}
	for _, s := range nodes {
		<-s.done
		err = errors.Join(err, s.closeErr)
	}
	return err
}

// Done is closed once the node has stopped, whether it was closed or has stopped by itself.
func (s *Server) Done() <-chan struct{} { return s.done }

// Err says why the node has stopped by itself: an [ErrRetired], an [ErrCopy], or another [ErrConfig] if its release is
// too old for its cluster. It is nil while the node runs, and after Close stopped it.
func (s *Server) Err() error {
	select {
	case <-s.done:
		return s.err
	default:
		return nil
	}
}

func (s *Server) supervise() {
	defer close(s.done)
	<-s.stopping.Done()
	s.grpcHealth.Shutdown()
	switch reason := context.Cause(s.stopping); {
	case errors.Is(reason, errClosedTogether):
	case errors.Is(reason, errClosed):
		s.handOver()
		s.finishPlainCalls()
	case errors.Is(reason, ErrCopy):
		s.err = reason
	default:
		s.err = reason
		s.finishPlainCalls()
	}
	s.closeErr = s.shutDown()
}

// handOver returns when the node leads nothing that another could, or that number has stopped falling.
func (s *Server) handOver() {
	if s.bootstrap.Conn() == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stall := time.AfterFunc(stopPatience, cancel)
	defer stall.Stop()
	err := loop.Do(ctx, s.inbox, (*node.Node).Drain)
	for fewest := math.MaxInt; err == nil; {
		asked := time.Now()
		var status node.Status
		if status, err = loop.Ask(ctx, s.inbox, (*node.Node).Status); err == nil && status.ToHandOver == 0 {
			return
		}
		if err == nil && status.ToHandOver < fewest {
			fewest = status.ToHandOver
			stall.Reset(stopPatience)
		}
		// Counting looks at every replica, and must leave the loop most of its time.
		flow.Sleep(ctx, min(max(handOverPause, 4*time.Since(asked)), stopPatience/4))
	}
	s.cfg.Logger.Warn("stopping with leaderships that no other node took over; their shards will elect", zap.Duration("waited", stopPatience))
}

func (s *Server) finishPlainCalls() {
	ctx, cancel := context.WithTimeout(context.Background(), stopPatience)
	defer cancel()
	s.plain.Drain(ctx)
}

// shutDown falls silent before it closes the port. Peers then find their redial refused and elect new leaders at once.
func (s *Server) shutDown() error {
	s.cancel()
	s.gossip.Wait()
	s.grpc.Stop()
	_ = s.http.Close()
	s.running.Wait()
	if own := s.bootstrap.Conn(); own != nil {
		_ = own.Close()
	}
	if s.errands != nil {
		_ = s.errands.Close()
	}
	s.transport.Wait()
	s.pool.Close()
	s.store.SaveSightings(s.witness.Sightings())
	s.store.Sync()
	return s.store.Close()
}
