package config

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/backup"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// ErrBadMark says that the stored mark cannot be decoded. Unlike LastRestore's other errors, waiting does not cure it.
var ErrBadMark = errors.New("the mark of the last restore is damaged")

// LastRestore reads the mark of the last restore, which is a key of the system shard. It is empty if there has been none.
func LastRestore(ctx context.Context, cluster *kv.Conn) (*api.RestoreMark, error) {
	result, err := cluster.GetSystem(ctx, meta.RestoreKey)
	if err != nil && !errors.Is(err, kv.ErrNotFound) {
		return nil, err
	}
	mark := &api.RestoreMark{}
	if err := mark.UnmarshalVT(result.GetValue()); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadMark, err)
	}
	mark.Revision = result.GetRevision()
	return mark, nil
}

// UnfinishedRestore is as much of the mark as a copy of the record has. It is empty unless a restore is unfinished.
func UnfinishedRestore(record *wire.Cluster) *api.RestoreMark {
	return &api.RestoreMark{Backup: record.GetRestoring()}
}

// MarkRestore stores a mark, provided that the stored one still has mark.Revision, and returns the newest record. The same
// transaction notes in the record whether a restore is unfinished, so that every node's copy tells that.
func MarkRestore(ctx context.Context, cluster *kv.Conn, mark *api.RestoreMark) (*wire.Cluster, error) {
	for {
		record, err := Read(ctx, cluster)
		if err != nil {
			return nil, err
		}
		last, err := cluster.GetSystem(ctx, meta.RestoreKey)
		if err != nil && !errors.Is(err, kv.ErrNotFound) {
			return nil, err
		}
		if last.GetRevision() != mark.Revision {
			return Read(ctx, cluster)
		}
		both := markTransaction(record, mark)
		_, err = cluster.WriteSystem(ctx, string(meta.PrimaryKey(both)), kv.Change{Kind: api.Write_TRANSACT, Transaction: both})
		if err != nil && !errors.Is(err, kv.ErrConditionFailed) {
			return nil, err
		}
	}
}

// markTransaction stores a mark and the record that goes with it, if neither has changed since it was read.
func markTransaction(record *wire.Cluster, mark *api.RestoreMark) *api.Transaction {
	record.Restoring = ""
	if backup.Unfinished(mark) {
		record.Restoring = mark.Backup
	}
	t := &api.Transaction{
		Conditions: []*api.Condition{
			{Key: []byte(meta.ClusterKey), Revision: new(record.Revision)},
			{Key: []byte(meta.RestoreKey), Revision: new(mark.Revision)},
		},
		Then: []*api.Write{
			{Key: []byte(meta.ClusterKey), Value: wire.Encode(record)},
			{Key: []byte(meta.RestoreKey), Value: wire.Encode(mark)},
		},
	}
	meta.SortTransaction(t)
	return t
}
