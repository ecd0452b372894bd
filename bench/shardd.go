package main

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/processes"
	"github.com/shardd/shardd/internal/workload"
)

// transfersAtOnce speeds up spreading the leaders of many shards.
const transfersAtOnce = 16

type sharddCluster struct {
	*processes.Cluster
	db     *client.Client
	socket *grpc.ClientConn
	// memory is the nodes' --memory, or 0 if they were given none.
	memory int64
}

func startShardd(ctx context.Context, program string, s setup) (_ cluster, err error) {
	c := &sharddCluster{memory: s.memory}
	launch := processes.Start
	switch {
	case s.tls:
		launch = processes.StartSecure
	case s.delay > 0:
		launch = func(program string, count int, flags ...string) (*processes.Cluster, error) {
			return processes.StartOver(processes.NewNetwork(s.delay), program, count, flags...)
		}
	}
	var flags []string
	if s.memory != 0 {
		flags = []string{"--memory", fmt.Sprint(s.memory)}
	}
	c.Cluster, err = launch(program, s.copies()+s.spareNodes, flags...)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("%w\n%s", err, c.logs())
			c.close()
		}
	}()
	c.db, err = c.InitWith(ctx, s.copies())
	if err != nil {
		return nil, err
	}
	c.socket, err = dialPlain(c.Nodes[0].Address)
	if err != nil {
		return nil, err
	}
	if s.shards == 0 {
		return c, nil
	}
	if err := c.layOut(ctx, s.data, s.shards); err != nil || !s.balance {
		return c, err
	}
	return c, c.set(ctx, "balance", "on")
}

// layOut cuts a dataset into equal shards, deals their leaderships out, and has the cluster keep them so.
// Balancing stops first, since it would race with the transfers.
func (c *sharddCluster) layOut(ctx context.Context, data workload.Dataset, shards int) error {
	if err := c.set(ctx, "balance", "off"); err != nil {
		return err
	}
	if err := c.split(ctx, data.Boundaries(shards)); err != nil {
		return err
	}
	return c.spreadLeaders(ctx)
}

// fill lays a dataset out with a shard for each node, and writes it.
func (c *sharddCluster) fill(ctx context.Context, data workload.Dataset) error {
	_, err := timed(ctx, func(ctx context.Context) error { return c.layOut(ctx, data, nodeCount) })
	if err != nil {
		return err
	}
	return over(data).Fill(ctx, workload.Client{Client: c.db}, nil)
}

// dial makes a client that shares nothing with the cluster's own.
func (c *sharddCluster) dial(ctx context.Context) (*client.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return client.Dial(ctx, c.ClientConfig())
}

func (c *sharddCluster) set(ctx context.Context, name, value string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.db.Admin().Set(ctx, name, value)
}

// limitHistory has replaced versions go after a time, however much room there is.
func (c *sharddCluster) limitHistory(ctx context.Context, length string) error {
	if err := c.set(ctx, "history", length); err != nil {
		return err
	}
	return c.set(ctx, "history-max", length)
}

func (c *sharddCluster) shardCount(ctx context.Context) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	status, err := c.db.Admin().Status(ctx)
	return float64(status.Shards), err
}

// split returns once the new shards are whole and led.
func (c *sharddCluster) split(ctx context.Context, keys []string) error {
	if err := c.db.Admin().Split(ctx, keys...); err != nil {
		return err
	}
	return c.AwaitHealthy(ctx, c.db.Admin())
}

func (c *sharddCluster) spreadLeaders(ctx context.Context) error {
	shards, err := c.db.Admin().Shards(ctx)
	if err != nil {
		return err
	}
	transfers, ctx := errgroup.WithContext(ctx)
	transfers.SetLimit(transfersAtOnce)
	for i, shard := range shards {
		if to := shard.Replicas[i%len(shard.Replicas)]; shard.Leader != to {
			transfers.Go(func() error { return c.db.Admin().Transfer(ctx, shard.ID, to) })
		}
	}
	return transfers.Wait()
}

// counters are summed over the nodes.
type counters struct {
	elections, sentBytes int64
	// at is when they were asked for. Nodes read them first, and may then take long to list their shards.
	at time.Time
}

func (c *sharddCluster) counters(ctx context.Context) (sum counters, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	sum.at = time.Now()
	nodes, err := c.db.Admin().Nodes(ctx)
	for _, node := range nodes {
		if node.State != client.NodeLive {
			return sum, fmt.Errorf("%v is %s", node.ID, node.State)
		}
		sum.elections += node.Elections
		sum.sentBytes += node.SentBytes
	}
	return sum, err
}

func (c *sharddCluster) native() workload.Store { return workload.Client{Client: c.db} }

func (c *sharddCluster) resilient() workload.Store { return c.native() }

// plain talks to a node that leads a third of the keys, and forwards the rest.
func (c *sharddCluster) plain() stub { return sharddStub{api.NewKVClient(c.socket)} }

func (c *sharddCluster) another(ctx context.Context) (workload.Store, io.Closer, error) {
	db, err := c.dial(ctx)
	return workload.Client{Client: db}, db, err
}

func (c *sharddCluster) watch(ctx context.Context, data workload.Dataset, established func(), visit func(string, []byte)) error {
	established = sync.OnceFunc(established)
	for change, err := range c.db.Watch(ctx, client.Prefix(data.Prefix), 0) {
		if err != nil {
			return err
		}
		established()
		for _, event := range change.Events {
			visit(event.Key, event.Value)
		}
	}
	return nil
}

func (c *sharddCluster) leader(ctx context.Context) (*processes.Process, error) {
	shard, err := c.locate(ctx, workload.Standard().Key(0))
	if err != nil {
		return nil, err
	}
	return c.Node(shard.Leader).Process, nil
}

func (c *sharddCluster) locate(ctx context.Context, key string) (client.Shard, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return processes.Locate(ctx, c.db.Admin(), key)
}

func (c *sharddCluster) profilers() []string {
	addresses := make([]string, len(c.Nodes))
	for _, node := range c.Nodes {
		addresses[node.ID-1] = node.HTTP
	}
	return addresses
}

func (c *sharddCluster) logs() string { return c.Logs() }

func (c *sharddCluster) close() {
	if c.socket != nil {
		c.socket.Close()
	}
	if c.db != nil {
		c.db.Close()
	}
	c.Close()
}
