package server

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// These errors refuse a data directory that may never take part again. Each is an [ErrConfig] too.
var (
	// ErrRetired is for a directory whose node was decommissioned, or written off by a recovery.
	ErrRetired = errors.New("retired")
	// ErrCopy is for a copy that was started beside its original, or that lacks what the original has acknowledged since.
	ErrCopy = peer.ErrCopy
)

// A node that may never run again leaves one of these marker files in its directory. A later start is then refused
// without opening anything in the directory, and whichever other nodes are up.
const (
	retiredFile = "shardd.retired"
	copyFile    = "shardd.copy"
)

func errRetired(dir string) error {
	return refuse("the node in %s was decommissioned or written off, and is %w; delete the directory, "+
		"and to add this machine again start it on an empty one with --join", dir, ErrRetired)
}

func errCopy(dir string, verdict error) error {
	return refuse("the directory %s is %w, and to run it could lose writes; start the original instead, or else start "+
		"on an empty directory with --join, and if the original is lost run `shardctl decommission` for its id", dir, verdict)
}

// checkNoMarker refuses a directory that has a marker file.
func checkNoMarker(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, retiredFile)); err == nil {
		return errRetired(dir)
	}
	if _, err := os.Stat(filepath.Join(dir, copyFile)); err == nil {
		return errCopy(dir, ErrCopy)
	}
	return nil
}

// stopWhenRetiredOrCopy stops the node for good when it learns that it is retired, or that it runs on a copy of a
// directory. In that case genuine ends, with the reason as its cause.
func (s *Server) stopWhenRetiredOrCopy(ctx, genuine context.Context) {
	for view := s.book.View(); !view.RetiredStore(view.Self.StoreId); view = s.book.View() {
		select {
		case <-view.Outdated:
		case <-genuine.Done():
			reason := errCopy(s.cfg.Data, context.Cause(genuine))
			s.cfg.Logger.Error("this node runs on a copy of a directory, and stops", zap.Error(reason))
			s.stopForGood(copyFile, "The cluster has refused this directory as a copy of a node's.\n", reason)
			return
		case <-ctx.Done():
			return
		}
	}
	s.cfg.Logger.Info("this node is retired, and stops; its directory can be deleted", zap.String("data", s.cfg.Data))
	s.stopForGood(retiredFile, "This node was decommissioned or written off. The cluster needs nothing in this directory.\n",
		errRetired(s.cfg.Data))
}

// stopForGood stops the node, and leaves a marker file with a note for whoever finds it.
func (s *Server) stopForGood(file, note string, reason error) {
	s.stop(reason)
	if err := os.WriteFile(filepath.Join(s.cfg.Data, file), []byte(note), 0o600); err != nil {
		s.cfg.Logger.Warn("cannot mark the directory as unusable", zap.Error(err))
	}
}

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
