package kvapi

import (
	"context"
	"time"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
)

// drainPause is the time that the last answers get to leave the process.
const drainPause = 10 * time.Millisecond

// Drain ends the watches and refuses further calls, and returns when those in progress have been answered or ctx ends.
func (s *Service) Drain(ctx context.Context) {
	s.close()
	for {
		if idle := s.calls.Load() == 0; !flow.Sleep(ctx, drainPause) || idle {
			return
		}
	}
}

// begin counts a call in, unless it fails.
func (s *Service) begin() (*kv.Conn, error) {
	s.calls.Add(1)
	cluster, err := s.cluster()
	if s.open.Err() != nil {
		err = errStopping
	}
	if err != nil {
		s.end()
	}
	return cluster, err
}

func (s *Service) end() { s.calls.Add(-1) }
