// Package processes runs real shardd processes on loopback, for the end-to-end tests and the benchmarks.
package processes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/mocknet"
)

const (
	pollInterval = 20 * time.Millisecond
	// spareNode has the last ports of a block.
	spareNode = maxNodes - 1
)

// Cluster is some nodes with their ports and directories.
type Cluster struct {
	// Nodes leaves out those that were abandoned.
	Nodes []*Node
	// Network is nil unless the cluster was started with one.
	Network *Network
	// Certs is empty unless the cluster was started with TLS. It then holds the directories node and root.
	Certs string

	// Etcd, if it is set before Init, founds a cluster that serves etcd's API.
	Etcd bool
	// Names is nil unless the nodes go by host names.
	Names *mocknet.NameServer

	abandoned []*Node
	program   string
	seeds     []string
	ports     *Ports
	dir       string
}

// Start runs count nodes that are told to join each other, each with the extra flags. The cluster is not initialised.
func Start(program string, count int, flags ...string) (*Cluster, error) {
	return StartEach(program, slices.Repeat([][]string{flags}, count))
}

// StartEach is Start for nodes whose flags differ.
func StartEach(program string, flags [][]string) (*Cluster, error) {
	return start(&Cluster{program: program}, flags, false)
}

// StartProxied is Start for a cluster with a Network.
func StartProxied(program string, count int, flags ...string) (*Cluster, error) {
	return StartOver(NewNetwork(0), program, count, flags...)
}

// StartOver is StartProxied with a given Network, which the cluster then owns.
func StartOver(network *Network, program string, count int, flags ...string) (*Cluster, error) {
	return start(&Cluster{program: program, Network: network}, slices.Repeat([][]string{flags}, count), false)
}

// StartNamed is StartProxied for nodes that know each other by host names. The program and this process must both
// ask the given name server.
func StartNamed(names *mocknet.NameServer, program string, count int, flags ...string) (*Cluster, error) {
	return start(&Cluster{program: program, Network: NewNetwork(0), Names: names}, slices.Repeat([][]string{flags}, count), false)
}

// StartSecure is Start for a cluster with certificates.
func StartSecure(program string, count int, flags ...string) (*Cluster, error) {
	return start(&Cluster{program: program}, slices.Repeat([][]string{flags}, count), true)
}

func start(c *Cluster, flags [][]string, secure bool) (_ *Cluster, err error) {
	c.ports, err = ReservePorts()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	c.dir, err = os.MkdirTemp("", "shardd-cluster-")
	if err != nil {
		return nil, err
	}
	if secure {
		c.Certs = filepath.Join(c.dir, "certs")
		if _, err := certs.Create(c.Certs, certs.Order{}); err != nil {
			return nil, err
		}
	}
	for i := range flags {
		c.seeds = append(c.seeds, c.address(i))
	}
	for _, own := range flags {
		if err := c.Add(own...); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Add runs one more node, with an empty directory.
func (c *Cluster) Add(flags ...string) error {
	i := len(c.Nodes) + len(c.abandoned)
	if i == spareNode {
		return fmt.Errorf("a cluster has ports for only %d nodes", spareNode)
	}
	node := c.node(i, filepath.Join(c.dir, fmt.Sprint("node", i)), flags)
	if c.Network != nil {
		node.listen = c.ports.hiddenAddress(i)
		if err := c.Network.Forward(node.Address, node.listen); err != nil {
			return err
		}
	}
	if err := node.Start(); err != nil {
		return err
	}
	c.Nodes = append(c.Nodes, node)
	return nil
}

// address is what a node advertises.
func (c *Cluster) address(i int) string {
	if c.Names == nil {
		return c.ports.Address(i)
	}
	host := fmt.Sprintf("host%d.test", c.ports.Port(i))
	c.Names.Set(host, "127.0.0.1")
	return fmt.Sprintf("%s:%d", host, c.ports.Port(i))
}

func (c *Cluster) node(i int, data string, flags []string) *Node {
	if c.Certs != "" {
		flags = append([]string{"--certs", filepath.Join(c.Certs, meta.NodeUser)}, flags...)
	}
	if !slices.Equal(c.seeds, []string{c.address(i)}) { // A lone node has nobody to join.
		flags = append([]string{"--join", strings.Join(c.seeds, ",")}, flags...)
	}
	return &Node{
		Place: Place{Address: c.address(i), HTTP: c.ports.SecondAddress(i), listen: c.ports.Address(i)}, Data: data,
		program: c.program, flags: flags,
	}
}

// StartSpare runs a directory on the one address that no node has. The caller sees to it that the process ends.
func (c *Cluster) StartSpare(data string) (*Node, error) {
	node := c.node(spareNode, data, nil)
	return node, node.Start()
}

// Dir holds the nodes' directories and logs.
func (c *Cluster) Dir() string { return c.dir }

// Abandon kills a node for good. The cluster is then expected to be healthy without it.
func (c *Cluster) Abandon(node *Node) {
	node.Kill()
	c.Nodes = slices.DeleteFunc(slices.Clone(c.Nodes), func(other *Node) bool { return other == node })
	c.abandoned = append(c.abandoned, node)
}

// Endpoints is the address of every node.
func (c *Cluster) Endpoints() []string {
	var endpoints []string
	for _, node := range c.Nodes {
		endpoints = append(endpoints, node.Address)
	}
	return endpoints
}

// ClientConfig is for a client with every right.
func (c *Cluster) ClientConfig() client.Config {
	cfg := client.Config{Endpoints: c.Endpoints()}
	if c.Certs != "" {
		cfg.Certs = filepath.Join(c.Certs, meta.RootUser)
	}
	return cfg
}

// Node finds a node by its id.
func (c *Cluster) Node(id client.NodeID) *Node {
	for _, node := range c.Nodes {
		if node.ID == id {
			return node
		}
	}
	panic(fmt.Sprintf("the cluster has no node %v", id))
}

// Roles returns a node that follows the shard's leader, and one that holds no replica of it, if there is one.
func (c *Cluster) Roles(shard client.Shard) (follower, outsider *Node) {
	for _, node := range c.Nodes {
		switch {
		case !slices.Contains(shard.Replicas, node.ID):
			outsider = node
		case node.ID != shard.Leader:
			follower = node
		}
	}
	return follower, outsider
}

// Init founds the cluster with three replicas, and returns a client once every node is a live member.
func (c *Cluster) Init(ctx context.Context) (*client.Client, error) { return c.InitWith(ctx, 3) }

// InitWith is Init for any number of replicas.
func (c *Cluster) InitWith(ctx context.Context, replicas int) (*client.Client, error) {
	db, err := client.Dial(ctx, c.ClientConfig())
	if err != nil {
		return nil, err
	}
	_, err = db.Admin().Init(ctx, replicas, nil, client.ServeEtcd(c.Etcd))
	if err == nil {
		err = c.AwaitHealthy(ctx, db.Admin())
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

// AwaitHealthy waits until every node is a live member and every shard is whole.
func (c *Cluster) AwaitHealthy(ctx context.Context, admin *client.Admin) error {
	return Await(ctx, func() error {
		status, err := admin.Status(ctx)
		if err != nil {
			return err
		}
		if !status.Healthy || status.Live != len(c.Nodes) {
			return fmt.Errorf("the cluster of %d nodes is not healthy: %+v", len(c.Nodes), status)
		}
		return c.learnIDs(ctx, admin)
	})
}

func (c *Cluster) learnIDs(ctx context.Context, admin *client.Admin) error {
	members, err := admin.Nodes(ctx)
	for _, member := range members {
		for _, node := range c.Nodes {
			// Of two that have had an address, the earlier may have been wiped or may have swapped it away.
			if node.Address == member.Address && member.State == client.NodeLive {
				node.ID = member.ID
			}
		}
	}
	return err
}

// Logs is the end of each node's log, to show with a failure.
func (c *Cluster) Logs() string {
	var logs strings.Builder
	for _, node := range slices.Concat(c.Nodes, c.abandoned) {
		fmt.Fprintf(&logs, "--- %v at %s\n%s", node.ID, node.Address, node.LogTail())
	}
	return logs.String()
}

// Close kills the nodes and deletes their data.
func (c *Cluster) Close() {
	c.Stop()
	os.RemoveAll(c.dir)
}

// Stop kills the nodes and leaves their data.
func (c *Cluster) Stop() {
	for _, node := range c.Nodes {
		node.Kill()
	}
	if c.Network != nil {
		c.Network.Close()
	}
	c.ports.Release()
}

// Await calls check until it returns nil. If ctx ends first, the error says what was still wrong.
// A slow check is followed by as long a pause, so that asking does not crowd out what is awaited.
func Await(ctx context.Context, check func() error) error {
	for {
		began := time.Now()
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(max(pollInterval, time.Since(began))):
		}
	}
}
