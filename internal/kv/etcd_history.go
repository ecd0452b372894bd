package kv

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// History is the revisions at which the API of an etcd cluster lets keys be read.
type History struct {
	// Compacted is the oldest, or -1 before the first compaction, which may be at 0.
	Compacted meta.Revision
	// Current is at or above every revision that was given out before the History was asked for.
	Current meta.Revision
	// stored is the system shard's revision of the record of Compacted, or 0 if there is none.
	stored int64
}

// Check refuses a revision outside the history, with ErrCompacted or router.ErrFuture.
func (h History) Check(revision meta.Revision) error {
	switch {
	case revision > h.Current:
		return fmt.Errorf("%w: %w: the last is %d", ErrInvalid, router.ErrFuture, h.Current)
	case revision < h.Compacted:
		return fmt.Errorf("%w: the oldest revision is %d", ErrCompacted, h.Compacted)
	}
	return nil
}

// EtcdHistory reads the compacted and the current revision of an etcd cluster. Calls that run at once share one request.
func (c *Conn) EtcdHistory(ctx context.Context) (History, error) {
	result, err := c.GetSystem(ctx, meta.CompactedKey)
	if errors.Is(err, ErrNotFound) {
		return History{Compacted: -1, Current: meta.Revision(result.AsOf)}, nil
	}
	if err != nil {
		return History{}, err
	}
	compacted, err := strconv.ParseInt(string(result.Value), 10, 64)
	if err != nil {
		return History{}, fmt.Errorf("the record of the last compaction is damaged: %w", err)
	}
	return History{Compacted: meta.Revision(compacted), Current: meta.Revision(result.AsOf), stored: result.Revision}, nil
}

// CompactEtcd has the History begin at a later revision, and returns the current one. It removes no version: the cluster's
// settings say how long those stay.
func (c *Conn) CompactEtcd(ctx context.Context, revision meta.Revision) (current meta.Revision, err error) {
	for {
		history, err := c.EtcdHistory(ctx)
		if err != nil {
			return 0, err
		}
		history.Compacted++ // A second compaction at the same revision fails.
		if err := history.Check(revision); err != nil {
			return 0, err
		}
		record := strconv.AppendInt(nil, int64(revision), 10)
		_, err = c.WriteSystem(ctx, meta.CompactedKey, Change{Kind: api.Write_PUT, Value: record, IfRevision: &history.stored})
		if !errors.Is(err, ErrConditionFailed) {
			return history.Current, err
		}
	}
}
