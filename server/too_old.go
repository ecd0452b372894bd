package server

import (
	"context"

	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// A node whose release is too old for its cluster stops, and leaves its directory fit for a newer release.

// checkVersion refuses a record, which may be nil, of a cluster whose version this build does not speak.
func checkVersion(record *wire.Cluster) error {
	if err := rpc.FitsCluster(rpc.Speaker{Name: "this node", Protocol: rpc.Protocol()}, record.GetVersion()); err != nil {
		return configError{err}
	}
	return nil
}

// stopWhenTooOld stops the node if the cluster's version rises above this build's. That happens to a node which was put
// back to an earlier release just as the version rose.
func (s *Server) stopWhenTooOld(ctx context.Context) {
	for view := range s.book.Views(ctx) {
		if err := checkVersion(view.Record); err != nil {
			s.stopAsTooOld(err)
			return
		}
	}
}

func (s *Server) stopAsTooOld(reason error) {
	s.cfg.Logger.Error("this node's release is too old, and it stops", zap.Error(reason))
	s.stop(configError{reason})
}
