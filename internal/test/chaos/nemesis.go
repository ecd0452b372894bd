package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/test/processes"
)

const (
	longestFault = 3 * time.Second
	longestLull  = time.Second
)

// nemesis deals the faults from a shuffled deck, so that each comes as often as any other.
type nemesis struct {
	cluster *processes.Cluster
	db      *client.Client
	admin   *client.Admin
	random  *rand.Rand
	logf    func(format string, args ...any)
	deck    []string
	struck  map[string]int
}

// blow is one fault in progress. Its victims are all the nodes, shuffled, of which most faults take the first one or two.
type blow struct {
	*nemesis
	victims []*processes.Node
}

// faults each return once they have been undone.
var faults = map[string]func(blow, context.Context) error{
	"kill":           func(b blow, ctx context.Context) error { return b.kill(ctx, 1) },
	"kill two":       func(b blow, ctx context.Context) error { return b.kill(ctx, 2) },
	"kill all":       func(b blow, ctx context.Context) error { return b.kill(ctx, len(b.victims)) },
	"freeze":         func(b blow, ctx context.Context) error { return b.freeze(ctx, b.hold) },
	"freeze and cut": func(b blow, ctx context.Context) error { return b.freeze(ctx, b.cutAtRandom) },
	"cut at random":  blow.cutAtRandom,
	"isolate":        func(b blow, ctx context.Context) error { return b.cut(ctx, b.victims[:1], b.victims[1:], true) },
	"halve":          func(b blow, ctx context.Context) error { return b.cut(ctx, b.victims[:2], b.victims[2:], true) },
	"mute":           func(b blow, ctx context.Context) error { return b.cut(ctx, b.victims[:1], b.victims[1:], false) },
	"deafen":         func(b blow, ctx context.Context) error { return b.cut(ctx, b.victims[1:], b.victims[:1], false) },
	"hide replies": func(b blow, ctx context.Context) error {
		return b.cut(ctx, b.victims[:1], []*processes.Node{nil}, false)
	},
	"drop connections": blow.drop,
	"slow names":       blow.slowNames,
	"no names":         blow.noNames,
	"swap ports":       blow.swap,
	"wipe":             blow.wipe,
	"twin":             blow.twin,
	"old copy":         blow.restore,
}

func (n *nemesis) strike(ctx context.Context) error {
	if len(n.deck) == 0 {
		n.deck = shuffled(n.random, slices.Sorted(maps.Keys(faults)))
	}
	name, b := n.deck[0], blow{nemesis: n, victims: shuffled(n.random, n.cluster.Nodes)}
	n.deck = n.deck[1:]
	n.struck[name]++
	n.logf("  %s %s: %v, %v", time.Now().Format(time.TimeOnly), name, b.victims[0].ID, b.victims[1].ID)
	if err := faults[name](b, ctx); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	flow.Sleep(ctx, upTo(n.random, longestLull))
	return n.checkAlive()
}

func (n *nemesis) checkAlive() error {
	for _, node := range n.cluster.Nodes {
		if node.Exited() {
			return fmt.Errorf("%v has ended by itself:\n%s", node.ID, node.LogTail())
		}
	}
	return nil
}

func shuffled[T any](random *rand.Rand, items []T) []T {
	items = slices.Clone(items)
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

func (b blow) hold(ctx context.Context) error {
	flow.Sleep(ctx, upTo(b.random, longestFault))
	return b.checkAlive()
}

func (b blow) kill(ctx context.Context, count int) (err error) {
	for _, node := range b.victims[:count] {
		node.Kill()
	}
	for _, node := range b.victims[:count] {
		flow.Sleep(ctx, upTo(b.random, longestFault)/time.Duration(count))
		err = errors.Join(err, node.Start())
	}
	return err
}

func (b blow) freeze(ctx context.Context, meanwhile func(context.Context) error) error {
	b.victims[0].Freeze()
	defer b.victims[0].Thaw()
	return meanwhile(ctx)
}

func (b blow) cut(ctx context.Context, senders, receivers []*processes.Node, bothWays bool) error {
	defer b.cluster.Network.Heal()
	for _, from := range senders {
		for _, to := range receivers {
			b.cluster.Network.Cut(from, to)
			if bothWays {
				b.cluster.Network.Cut(to, from)
			}
		}
	}
	return b.hold(ctx)
}

// cutAtRandom cuts a few links one way, those of the clients among them.
func (b blow) cutAtRandom(ctx context.Context) error {
	defer b.cluster.Network.Heal()
	for range 1 + b.random.IntN(4) {
		ends := shuffled(b.random, append(slices.Clip(b.victims), nil))
		b.cluster.Network.Cut(ends[0], ends[1])
	}
	return b.hold(ctx)
}

func (b blow) swap(ctx context.Context) error {
	b.victims[0].Place, b.victims[1].Place = b.victims[1].Place, b.victims[0].Place
	return b.kill(ctx, 2)
}

// wipe waits for health first, so that it never takes a shard's last majority.
func (b blow) wipe(ctx context.Context) error {
	if err := b.cluster.AwaitHealthy(ctx, b.admin); err != nil {
		return err
	}
	lost := b.victims[0].ID
	if err := errors.Join(b.victims[0].Wipe(), processes.Await(ctx, func() error { return b.admin.Decommission(ctx, lost, nil) })); err != nil {
		return err
	}
	return b.cluster.AwaitHealthy(ctx, b.admin)
}

// copyData waits for health first, as only nodes that can be reached can refuse a copy.
func (b blow) copyData(ctx context.Context) (string, error) {
	if err := b.cluster.AwaitHealthy(ctx, b.admin); err != nil {
		return "", err
	}
	return b.victims[0].CopyData()
}

func (b blow) twin(ctx context.Context) error {
	copied, err := b.copyData(ctx)
	if err != nil {
		return err
	}
	twin, err := b.cluster.StartSpare(copied)
	if err != nil {
		return err
	}
	return refused(ctx, twin)
}

func refused(ctx context.Context, node *processes.Node) error {
	if err := node.AwaitRefusal(ctx); err != nil {
		return err
	}
	return os.RemoveAll(node.Data)
}

// restore has the original restart and win an election after the copy is made, so that the copy is old for certain.
func (b blow) restore(ctx context.Context) error {
	victim := b.victims[0]
	copied, err := b.copyData(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(b.kill(ctx, 1), processes.Await(ctx, func() error { return b.elect(ctx, victim.ID) })); err != nil {
		return err
	}
	victim.Kill()
	old, err := victim.StartOn(copied)
	if err != nil {
		return err
	}
	return errors.Join(refused(ctx, old), victim.Start())
}

func (b blow) elect(ctx context.Context, node client.NodeID) error {
	shards, err := b.admin.Shards(ctx)
	if err != nil || len(shards) == 0 {
		return errors.Join(errors.New("no shards are listed"), err)
	}
	shard := pick(b.random, shards...)
	if len(shard.Replicas) > 0 && !slices.Contains(shard.Replicas, node) {
		err = b.admin.Move(ctx, shard.ID, shard.Replicas[0], node)
	}
	return errors.Join(err, b.admin.Transfer(ctx, shard.ID, node))
}
