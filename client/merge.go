package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

const (
	// A merge gives up after maxMergeSetbacks failed steps, or after maxMergeMoves moves, which somebody else must be undoing.
	maxMergeSetbacks = 10
	maxMergeMoves    = 30
	// mergePause is the mean wait after a setback. It varies, so that two operators' merges do not keep colliding.
	mergePause = 150 * time.Millisecond
)

// Merge removes the boundary at key, so that the two shards which meet there become one. If they are on different
// nodes it first moves the smaller one's replicas, which takes as long as copying them. Calls go on meanwhile.
// A merged shard that is too large or too hot is split again, unless the setting balance is off.
//
// It is [ErrInvalid] if no shard starts at key, and [ErrUnavailable] if a node that both shards are on is down.
func (a *Admin) Merge(ctx context.Context, key string) error {
	if err := kv.CheckKey(key); err != nil {
		return fmt.Errorf("merge: %w", err)
	}
	m := merger{admin: a, key: key}
	err := m.run(ctx)
	if err != nil && m.changed {
		err = kv.AsUnknownOutcome(err, "replicas may have been moved or the shards merged, and it is safe to repeat")
	}
	return kv.Prefixed(fmt.Sprintf("merge at %q", key), err)
}

// merger is one run of a Merge. It takes one step at a time, each from a fresh view, since placement and other operators
// may act in between.
type merger struct {
	admin *Admin
	key   string
	moves int
	// seen says that the boundary was found to exist, and changed that some step has or may have taken effect.
	seen, changed bool
}

// run takes steps until one is the last. It pauses only after a step that has failed.
func (m *merger) run(ctx context.Context) error {
	setbacks := 0
	_, err := kv.Retry(ctx, func() (time.Duration, error) {
		done, err := m.step(ctx)
		if done {
			return kv.Stop, err
		}
		if err == nil {
			return 0, nil
		}
		m.changed = m.changed || errors.Is(err, ErrUnknownOutcome)
		setbacks++
		if setbacks == maxMergeSetbacks {
			return kv.Stop, err
		}
		return 1 + rand.N(2*mergePause), err
	})
	return err
}

// step moves one replica, waits for a move, or merges. It is done when the boundary is gone, or when going on is pointless.
func (m *merger) step(ctx context.Context) (done bool, err error) {
	right, err := m.admin.viewAt(ctx, m.key)
	switch {
	case err != nil:
		return false, err
	case right.shard.Range.Start != m.key && m.seen:
		return true, nil
	case right.shard.Range.Start != m.key:
		return true, fmt.Errorf("%w: no shard starts there: the key lies in shard %d, %v; shardctl shards lists the boundaries",
			ErrInvalid, right.shard.ID, right.shard.Range)
	}
	m.seen = true
	left, err := m.viewLeft(ctx)
	if err != nil {
		return false, err
	}
	if err := checkMerge(left, right); err != nil {
		return false, err
	}
	switch {
	case left.shard.Moving() || right.shard.Moving():
		flow.Sleep(ctx, mergePause)
		return false, nil
	case left.shard.ID == right.shard.ID || left.shard.SameNodes(right.shard):
		err = m.admin.conn.Do(ctx, &router.MergeOp{Key: m.key})
		return err == nil, err
	default:
		return false, m.align(ctx, left, right)
	}
}

// viewLeft returns a view of the shard that holds the last key before the boundary.
func (m *merger) viewLeft(ctx context.Context) (shardView, error) {
	stem, last := m.key[:len(m.key)-1], m.key[len(m.key)-1]
	switch {
	case last > 0:
		return m.admin.viewAt(ctx, stem+string([]byte{last - 1})+strings.Repeat("\xff", meta.MaxKeyBytes-len(m.key)))
	case stem != "":
		return m.admin.viewAt(ctx, stem)
	default:
		return m.admin.view(ctx, meta.FirstShard)
	}
}

// checkMerge requires a leader in each shard, and that every node which the two have in common is live.
func checkMerge(left, right shardView) error {
	for _, v := range []shardView{left, right} {
		if !v.led() {
			return fmt.Errorf("%w: shard %d has no leader; see shardctl status", ErrUnavailable, v.shard.ID)
		}
	}
	for _, id := range nodesOf(left.shard.Voters) {
		if _, shared := right.shard.ReplicaOn(id); shared && left.checkLive(id) != nil {
			return fmt.Errorf("%w: %v is down, and a merge needs every replica; restart it, or wait for the repair", ErrUnavailable, id)
		}
	}
	return nil
}

// align moves one replica of the smaller shard to a node of the larger. If one of the larger shard's nodes cannot take a
// replica, it moves the larger shard instead.
func (m *merger) align(ctx context.Context, small, large shardView) error {
	if len(small.shard.Voters) != len(large.shard.Voters) {
		return fmt.Errorf("%w: shards %d and %d have different numbers of replicas; try again after shardctl status --wait",
			ErrUnavailable, small.shard.ID, large.shard.ID)
	}
	m.moves++
	if m.moves > maxMergeMoves {
		return fmt.Errorf("%w: the shards keep being moved apart", ErrUnavailable)
	}
	if small.status.Bytes >= large.status.Bytes {
		small, large = large, small
	}
	if !small.canJoin(large) {
		small, large = large, small
	}
	if !small.canJoin(large) {
		return fmt.Errorf("%w: each of the two shards is on a node that is down or leaving; try again after shardctl status --wait",
			ErrUnavailable)
	}
	from, to := small.moveTowards(large)
	err := m.admin.conn.Do(ctx, &router.MoveOp{Shard: small.shard, From: from, To: to})
	m.changed = m.changed || err == nil
	return err
}

// apartFrom lists the shard's nodes that another shard is not on.
func (v shardView) apartFrom(other shardView) []NodeID {
	return slices.DeleteFunc(v.holders(), func(id NodeID) bool { return slices.Contains(other.holders(), id) })
}

// canJoin reports whether every node of the other shard has a replica of this one, or could be given one.
func (v shardView) canJoin(other shardView) bool {
	return !slices.ContainsFunc(other.apartFrom(v), func(id NodeID) bool { return v.checkTarget(id) != nil })
}

// moveTowards picks the next move to the nodes of the other shard. It prefers a move within a zone, which keeps the shard
// as well spread as it is.
func (v shardView) moveTowards(other shardView) (from, to NodeID) {
	zone := func(id NodeID) string {
		node, _ := v.node(id)
		return node.GetZone()
	}
	sources, targets := v.apartFrom(other), other.apartFrom(v)
	for _, from := range sources {
		if i := slices.IndexFunc(targets, func(to NodeID) bool { return zone(to) == zone(from) }); i >= 0 {
			return from, targets[i]
		}
	}
	return sources[0], targets[0]
}
