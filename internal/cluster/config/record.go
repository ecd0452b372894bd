package config

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// Edit changes a record in place, or returns the reason why it will not. It may be run several times, each on a newer
// record.
type Edit func(*wire.Cluster) error

// Refusal is the error of an Update whose Edit has refused, as opposed to one that could not reach the system shard.
type Refusal struct{ error }

// Read returns the newest record.
func Read(ctx context.Context, cluster *kv.Conn) (*wire.Cluster, error) {
	result, err := cluster.GetSystem(ctx, meta.ClusterKey)
	if err != nil {
		return nil, err
	}
	record := &wire.Cluster{}
	if err := record.UnmarshalVT(result.Value); err != nil {
		return nil, fmt.Errorf("read the cluster record: %w", err)
	}
	record.Revision = result.Revision
	return record, nil
}

// Update applies an edit to the newest record and returns the result. It writes nothing if the edit changes nothing.
func Update(ctx context.Context, cluster *kv.Conn, edit Edit) (*wire.Cluster, error) {
	for {
		record, err := Read(ctx, cluster)
		if err != nil {
			return nil, err
		}
		before := wire.Encode(record)
		if err := edit(record); err != nil {
			return nil, Refusal{err}
		}
		after := wire.Encode(record)
		if bytes.Equal(before, after) {
			return record, nil
		}
		result, err := cluster.WriteSystem(ctx, meta.ClusterKey, kv.Change{Value: after, IfRevision: new(record.Revision)})
		switch {
		case err == nil:
			record.Revision = result.Revision
			return record, nil
		case !errors.Is(err, kv.ErrConditionFailed): // Otherwise the record has changed since it was read.
			return nil, err
		}
	}
}

// Refresh reads the newest record into a node's address book, and reports whether the system shard has answered.
func Refresh(ctx context.Context, cluster *kv.Conn, book *peer.AddressBook) bool {
	newest, err := Read(ctx, cluster)
	if err == nil {
		book.SetRecord(newest)
	}
	return err == nil
}
