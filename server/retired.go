package server

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"go.uber.org/zap"
)

// ErrRetired marks a data directory whose node was decommissioned. Such an error is an [ErrConfig] too.
var ErrRetired = errors.New("retired")

// retiredFile lets a directory be refused without opening anything in it. Were it lost, the cluster would refuse the node.
const retiredFile = "shardd.retired"

func errRetired(dir string) error {
	return refuse("the node in %s was decommissioned and is %w; delete the directory, "+
		"and to add this machine again start it on an empty one with --join", dir, ErrRetired)
}

func checkNotRetired(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, retiredFile)); err == nil {
		return errRetired(dir)
	}
	return nil
}

func (s *Server) stopWhenRetired(ctx context.Context) {
	for view := s.book.View(); !view.RetiredStore(view.Self.StoreId); view = s.book.View() {
		select {
		case <-view.Outdated:
		case <-ctx.Done():
			return
		}
	}
	s.cfg.Logger.Info("this node is retired, and stops; its directory can be deleted", zap.String("data", s.cfg.Data))
	note := "This node was decommissioned. The cluster needs nothing in this directory.\n"
	if err := os.WriteFile(filepath.Join(s.cfg.Data, retiredFile), []byte(note), 0o600); err != nil {
		s.cfg.Logger.Warn("cannot mark the directory as retired", zap.Error(err))
	}
	s.stop(errRetired(s.cfg.Data))
}
