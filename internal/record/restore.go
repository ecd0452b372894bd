package record

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/conn"
	"github.com/shardd/shardd/internal/meta"
)

// ErrBadMark is an error of LastRestore that no wait cures.
var ErrBadMark = errors.New("the mark of the last restore is damaged")

// LastRestore reads the mark that lies beside the record. It is empty if there has been no restore.
func LastRestore(ctx context.Context, cluster *conn.Conn) (*api.RestoreMark, error) {
	result, err := cluster.GetSystem(ctx, meta.RestoreKey)
	if err != nil && !errors.Is(err, conn.ErrNotFound) {
		return nil, err
	}
	mark := &api.RestoreMark{}
	if err := mark.UnmarshalVT(result.GetValue()); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadMark, err)
	}
	mark.Revision = result.GetRevision()
	return mark, nil
}
