package chaos

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/mocknet"
)

// The faults here are of name servers and middleboxes. The cluster must serve while they last, so each ends only after a write.

const (
	// A slow lookup takes between these. A resolver gives up on a name server after five seconds.
	quickestSlowLookup = 1200 * time.Millisecond
	slowestLookup      = 4 * time.Second
	probeKey           = "written during a fault"
)

// drop makes the connections to some of the nodes, or to all, go silent without closing.
func (b blow) drop(ctx context.Context) error {
	for _, node := range b.victims[:pick(b.random, 1, 2, len(b.victims), len(b.victims))] {
		b.cluster.Network.Drop(node)
	}
	return write(ctx, b.db)
}

// slowNames restarts a node and connects a new client, since those have no earlier answers to fall back on.
func (b blow) slowNames(ctx context.Context) error {
	delay := quickestSlowLookup + upTo(b.random, slowestLookup-quickestSlowLookup)
	defer b.mendNames()
	for _, host := range b.hosts() {
		b.cluster.Names.Delay(host, delay)
	}
	if err := b.kill(ctx, 1); err != nil {
		return err
	}
	fresh, err := client.Dial(ctx, b.cluster.ClientConfig())
	if err != nil {
		return err
	}
	defer fresh.Close()
	return errors.Join(write(ctx, fresh), b.cluster.AwaitHealthy(ctx, b.admin))
}

// noNames has every name go unanswered or cease to exist, and then forces everybody to dial again.
// It waits for health first, as a node that has never resolved its peers cannot find them.
func (b blow) noNames(ctx context.Context) error {
	if err := b.cluster.AwaitHealthy(ctx, b.admin); err != nil {
		return err
	}
	defer b.mendNames()
	for _, host := range b.hosts() {
		if b.random.IntN(2) == 0 {
			b.cluster.Names.Delay(host, mocknet.Never)
		} else {
			b.cluster.Names.Set(host)
		}
	}
	if err := b.drop(ctx); err != nil {
		return err
	}
	return errors.Join(b.kill(ctx, 1), write(ctx, b.db))
}

func (b blow) mendNames() {
	for _, host := range b.hosts() {
		b.cluster.Names.Set(host, "127.0.0.1")
		b.cluster.Names.Delay(host, 0)
	}
}

func (b blow) hosts() (hosts []string) {
	for _, node := range b.victims {
		host, _, _ := net.SplitHostPort(node.Address)
		hosts = append(hosts, host)
	}
	return hosts
}

func write(ctx context.Context, db *client.Client) error {
	_, err := db.Put(ctx, probeKey, nil)
	return err
}
