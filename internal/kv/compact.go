package kv

import (
	"context"

	"github.com/shardd/shardd/api"
)

// Compact has some node compact all members, and passes on their reports. If that node dies, another starts over.
func (c *Conn) Compact(ctx context.Context, take func(*api.Compaction)) error {
	return c.onAnyMember(ctx, persistent, func(ctx context.Context, admin api.AdminClient) error {
		reports, err := admin.Compact(ctx, &api.CompactRequest{})
		if err != nil {
			return err
		}
		return receiveAll(reports, take)
	})
}
