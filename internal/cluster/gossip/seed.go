package gossip

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
)

const (
	// A seed is tried at pauses that double from firstPause to absentPause, until the node has found a cluster.
	firstPause = 50 * time.Millisecond
	// seedPause is the time between tries after that. They go on, as the seed's name may come to stand for other nodes.
	seedPause = 30 * time.Second
	// warnAfter is how long a seed may lead nowhere before a warning is logged.
	warnAfter = 10 * time.Second
	// meetTimeout is how long a try waits for a lookup, and then for the addresses. Slower ones count in the next try.
	meetTimeout = 2 * time.Second
)

// seed is one --join address. Its name may stand for many nodes, this one among them, and for addresses that are silent.
type seed struct {
	address string
	book    *peer.AddressBook
	pool    *peer.Pool
	// meet is Gossip.meet.
	meet func(address string) bool
	log  *zap.Logger

	// tried says that the first try has ended, and met that some node, perhaps this one, has answered.
	tried, met atomic.Bool
	// unresolved is why the last lookup failed, or nil.
	unresolved atomic.Pointer[error]
	// meeting holds the addresses that are being tried, so that a silent one has one try at a time.
	meeting  sync.Map
	meetings sync.WaitGroup
}

// String is the seed's address, with the reason if it does not resolve.
func (s *seed) String() string {
	if err := s.unresolved.Load(); err != nil {
		return fmt.Sprintf("%s [%v]", s.address, *err)
	}
	return s.address
}

// follow tries the seed until ctx ends.
func (s *seed) follow(ctx context.Context) {
	defer s.meetings.Wait()
	defer time.AfterFunc(warnAfter, s.warn).Stop()
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, absentPause) {
		s.try(ctx)
		s.tried.Store(true)
		if s.met.Load() && s.book.View().IsMember() {
			flow.Sleep(ctx, seedPause)
		} else {
			flow.Sleep(ctx, pause)
		}
	}
}

// try meets every address that the seed stands for, unless it is that of a retired node.
func (s *seed) try(ctx context.Context) {
	if s.book.View().Vacated(s.address) {
		return
	}
	lookup, cancel := context.WithTimeout(ctx, meetTimeout)
	defer cancel()
	resolved := s.pool.Resolve(lookup, s.address)
	if resolved.Err != nil {
		s.unresolved.Store(&resolved.Err)
	} else {
		s.unresolved.Store(nil)
	}

	ended, started := make(chan struct{}, len(resolved.Addresses)), 0
	for _, address := range resolved.Addresses {
		if _, busy := s.meeting.LoadOrStore(address, struct{}{}); busy {
			continue
		}
		started++
		s.meetings.Go(func() {
			if s.meet(address) {
				s.met.Store(true)
			}
			s.meeting.Delete(address)
			ended <- struct{}{}
		})
	}
	timeout := time.After(meetTimeout)
	for range started {
		select {
		case <-ended:
		case <-timeout:
			return
		}
	}
}

// warn logs why the seed has not led to a cluster, unless the node is a member.
func (s *seed) warn() {
	switch view, address := s.book.View(), zap.Stringer("address", s); {
	case view.IsMember():
	case s.unresolved.Load() != nil:
		s.log.Warn("cannot look up a --join address; still trying", address)
	case !s.met.Load():
		s.log.Warn("no node of this cluster answers at a --join address; still trying", address)
	case len(view.Others) == 0:
		s.log.Warn("this node has found only itself at a --join address; still trying", address)
	}
}
