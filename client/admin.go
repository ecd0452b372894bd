package client

import (
	"context"
	"fmt"

	"github.com/shardd/shardd/internal/kv"
)

// Admin inspects and changes the cluster itself, as shardctl does. Any one live node can answer its questions.
type Admin struct{ conn *kv.Conn }

// Admin returns the administrative side of the client. It works until the client is closed.
func (c *Client) Admin() *Admin { return &Admin{conn: c.conn} }

// Split makes each key the start of a shard. The keys may come in any order, and one that starts a shard already is no
// error, so a Split that failed is safe to repeat. No data is copied, and calls go on meanwhile.
// The boundaries stay until [Admin.Merge] removes them.
func (a *Admin) Split(ctx context.Context, keys ...string) error { return a.conn.Split(ctx, keys) }

// Move takes a shard's replica from one node to another, and returns when that is done. The new replica catches up
// before it replaces the old one, so the shard serves throughout. A move that has begun goes on if ctx ends.
//
// Except to repair it, the cluster then leaves the shard where it is for an hour.
//
// It is [ErrInvalid] unless from has a replica and to has none and is not leaving, and [ErrUnavailable] if to is down.
func (a *Admin) Move(ctx context.Context, shard ShardID, from, to NodeID) error {
	view, err := a.view(ctx, shard)
	if err == nil {
		err = view.checkMove(from, to)
	}
	if err == nil {
		err = a.conn.Move(ctx, view.shard, from, to)
	}
	return kv.Prefixed(fmt.Sprintf("move shard %d from %v to %v", shard, from, to), err)
}

// Transfer makes a node the leader of a shard, and returns once it leads.
//
// It is [ErrInvalid] unless the node has a replica, and [ErrUnavailable] if it is down.
func (a *Admin) Transfer(ctx context.Context, shard ShardID, to NodeID) error {
	view, err := a.view(ctx, shard)
	if err == nil {
		err = view.checkTransfer(to)
	}
	if err == nil {
		err = a.conn.Transfer(ctx, view.shard, to)
	}
	return kv.Prefixed(fmt.Sprintf("transfer shard %d to %v", shard, to), err)
}
