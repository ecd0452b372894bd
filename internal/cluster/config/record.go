// Package config reads and changes the cluster record: the one value in the system shard that holds the members, the
// settings, the grants and the bars. A change is a conditional put, judged anew after a conflict, so rules that span the record
// hold however many operators and nodes act at once.
package config

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// Edit changes a record in place, or refuses to.
type Edit func(*wire.Cluster) error

// Refusal is an Edit's error.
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
		record, err := tryUpdate(ctx, cluster, edit)
		if !errors.Is(err, kv.ErrConditionFailed) {
			return record, err
		}
	}
}

func tryUpdate(ctx context.Context, cluster *kv.Conn, edit Edit) (*wire.Cluster, error) {
	record, err := Read(ctx, cluster)
	if err != nil {
		return nil, err
	}
	before := wire.Encode(record)
	if err := edit(record); err != nil {
		return nil, Refusal{err}
	}
	if after := wire.Encode(record); !bytes.Equal(before, after) {
		result, err := cluster.WriteSystem(ctx, meta.ClusterKey, kv.Change{Value: after, IfRevision: new(record.Revision)})
		if err != nil {
			return nil, err
		}
		record.Revision = result.Revision
	}
	return record, nil
}
