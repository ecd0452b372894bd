// Package testcluster runs real shardd processes on loopback, for the end-to-end tests and the benchmarks.
package testcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/shardd/shardd/client"
)

const pollInterval = 20 * time.Millisecond

// Cluster is some nodes with their ports and directories.
type Cluster struct {
	Nodes []*Node
	ports *Ports
	dir   string
}

// Node is one shardd process, which can be killed and started again.
type Node struct {
	*Process
	// ID is known once Init has returned.
	ID                  client.NodeID
	Address, HTTP, Data string
	program             string
	flags               []string
}

// Start runs count nodes that are told to join each other, each with the extra flags. The cluster is not initialised.
func Start(program string, count int, flags ...string) (_ *Cluster, err error) {
	c := &Cluster{}
	if c.ports, err = ReservePorts(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if c.dir, err = os.MkdirTemp("", "shardd-cluster-"); err != nil {
		return nil, err
	}
	var seeds []string
	for i := range count {
		seeds = append(seeds, c.ports.Address(i))
	}
	for i, address := range seeds {
		node := &Node{
			Address: address, HTTP: c.ports.SecondAddress(i), Data: filepath.Join(c.dir, fmt.Sprint("node", i)),
			program: program, flags: append([]string{"--join", strings.Join(seeds, ",")}, flags...),
		}
		if err := node.Start(); err != nil {
			return nil, err
		}
		c.Nodes = append(c.Nodes, node)
	}
	return c, nil
}

// Start runs the node, on the data that it has. Any earlier process must have ended.
func (n *Node) Start() error {
	args := append([]string{"start", "--data", n.Data, "--listen", n.Address}, n.flags...)
	process, err := StartProcess(n.Data+".log", n.program, args...)
	if err == nil {
		n.Process = process
	}
	return err
}

// Endpoints is the address of every node.
func (c *Cluster) Endpoints() []string {
	var endpoints []string
	for _, node := range c.Nodes {
		endpoints = append(endpoints, node.Address)
	}
	return endpoints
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

// Init founds the cluster with three replicas, and returns a client once every node is a live member.
func (c *Cluster) Init(ctx context.Context) (*client.Client, error) {
	db, err := client.Dial(ctx, client.Config{Endpoints: c.Endpoints()})
	if err != nil {
		return nil, err
	}
	if _, err = db.Admin().Init(ctx, 3, nil); err == nil {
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
			if node.Address == member.Address {
				node.ID = member.ID
			}
		}
	}
	return err
}

// Logs is the end of each node's log, to show with a failure.
func (c *Cluster) Logs() string {
	var logs strings.Builder
	for _, node := range c.Nodes {
		fmt.Fprintf(&logs, "--- %v at %s\n%s", node.ID, node.Address, node.LogTail())
	}
	return logs.String()
}

// Close kills the nodes and deletes their data.
func (c *Cluster) Close() {
	for _, node := range c.Nodes {
		node.Kill()
	}
	os.RemoveAll(c.dir)
	c.ports.Release()
}

// Await calls check until it returns nil. If ctx ends first, the error says what was still wrong.
func Await(ctx context.Context, check func() error) error {
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(pollInterval):
		}
	}
}
