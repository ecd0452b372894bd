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
	// stopTimeout is how long a stopping node waits for a transfer of leadership to succeed, or for its last KV calls.
	stopTimeout = time.Second
	// handOverPause is the least time between two counts of the leaderships that are left.
	handOverPause = 5 * time.Millisecond
)

// The reasons to stop, besides ErrRetired and ErrCopy.
var (
	errClosed         = errors.New("closed")
	errClosedTogether = errors.New("closed with the whole cluster")
)

// Close hands the node's leaderships over to other nodes and answers the KV calls in progress, waiting about a second
// at most for either to make progress. It then stops the node and releases its ports and its directory.
// It may be called more than once.
func (s *Server) Close() error { return closeFor(errClosed, s) }

// CloseCluster closes nodes that are a whole cluster. As none remains to take over, they hand nothing over.
func CloseCluster(nodes ...*Server) error { return closeFor(errClosedTogether, nodes...) }

// closeFor stops all the nodes at once, and then waits for each.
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

// supervise waits until the node is to stop, winds it down as the reason allows, and closes done.
func (s *Server) supervise() {
	defer close(s.done)
	<-s.stopping.Done()
	s.grpcHealth.Shutdown()
	switch reason := context.Cause(s.stopping); {
	case errors.Is(reason, errClosedTogether): // No node remains to take anything over.
	case errors.Is(reason, errClosed):
		s.handOver()
		s.drainKVCalls()
	case errors.Is(reason, ErrCopy): // A copy must not answer another call.
		s.err = reason
	default:
		s.err = reason
		s.drainKVCalls()
	}
	s.closeErr = s.shutDown()
	s.observer.Log.Close()
	_ = s.cfg.Logger.Sync() // A pipe or a terminal cannot be synced, and a stalled one is nothing to fail for.
}

// handOver transfers the node's leaderships to other nodes. It returns when the node leads no shard that another node
// could lead, or when the number of such shards has stopped falling.
func (s *Server) handOver() {
	if !s.bootstrap.RunsAsMember() {
		return
	}
	ctx, stall := flow.WithStallTimer(context.Background(), stopTimeout, nil)
	defer stall.Close()
	err := loop.Do(ctx, s.inbox, (*node.Node).Drain)
	for fewest := math.MaxInt; err == nil; {
		asked := time.Now()
		var status node.Status
		status, err = loop.Ask(ctx, s.inbox, (*node.Node).Status)
		if err == nil && status.ToHandOver == 0 {
			return
		}
		if err == nil && status.ToHandOver < fewest {
			fewest = status.ToHandOver
			stall.Reset(stopTimeout)
		}
		// Counting looks at every replica, and must leave the loop most of its time.
		flow.Sleep(ctx, min(max(handOverPause, 4*time.Since(asked)), stopTimeout/4))
	}
	s.cfg.Logger.Warn("stopping with leaderships that no other node took over; their shards will elect", zap.Duration("waited", stopTimeout))
}

// drainKVCalls waits for the calls that the node is making for others to be answered.
func (s *Server) drainKVCalls() {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	s.forwarded.Drain(ctx)
}

// shutDown stops every part and closes the store. The node stops sending before it closes its port. Peers then find their
// redial refused, and elect new leaders at once.
func (s *Server) shutDown() error {
	s.cancel()
	s.gossip.Wait()
	s.gateway.Close()
	s.grpc.Stop()
	_ = s.http.Close()
	s.running.Wait()
	if own := s.bootstrap.Conn(); own != nil {
		_ = own.Close()
	}
	if s.coordinatorConn != nil {
		_ = s.coordinatorConn.Close()
	}
	s.transport.Wait()
	s.pool.Close()
	s.store.SavePeerProgress(s.copies.Progress())
	s.store.Sync()
	return s.store.Close()
}
