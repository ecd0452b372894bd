package client

import (
	"context"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
)

// Admin inspects and changes the cluster itself, as shardctl does. Any one live node can answer its questions.
type Admin struct{ conn *kv.Conn }

// Admin returns the administrative side of the client. It works until the client is closed.
func (c *Client) Admin() *Admin { return &Admin{conn: c.conn} }

// Split makes each key the start of a shard. The keys may come in any order, and one that starts a shard already is no
// error, so a Split that failed is safe to repeat. No data is copied, and calls go on meanwhile.
// The boundaries stay until [Admin.Merge] removes them.
func (a *Admin) Split(ctx context.Context, keys ...string) error {
	return a.conn.Shards.Split(ctx, keys)
}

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
		err = a.conn.Shards.Move(ctx, view.shard, from, to)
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
		err = a.conn.Shards.Transfer(ctx, view.shard, to)
	}
	return kv.Prefixed(fmt.Sprintf("transfer shard %d to %v", shard, to), err)
}

// Setting is one of the cluster's settings. Its values are as people write them, such as 256MiB, 5m or on.
type Setting struct{ Name, Value, Default, Meaning string }

// Settings lists every setting. While the system shard is down it gives the copy that some node keeps.
func (a *Admin) Settings(ctx context.Context) ([]Setting, error) {
	settings, err := a.conn.Admin.Settings(ctx)
	return convertAll(settings, err, func(s *api.Setting) Setting {
		return Setting{Name: s.Name, Value: s.Value, Default: s.Default, Meaning: s.Meaning}
	})
}

// Set changes a setting for the whole cluster, which then acts on it in its own time.
//
// It is [ErrInvalid] for an unknown name, a value out of range, or more replicas than there are nodes to hold them.
func (a *Admin) Set(ctx context.Context, name, value string) error {
	_, err := kv.Order(ctx, a.conn.Admin, kv.Once, api.AdminClient.Set, &api.SetRequest{Name: []byte(name), Value: []byte(value)})
	return kv.Prefixed("change a setting", err)
}
