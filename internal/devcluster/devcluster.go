// Package devcluster runs a whole cluster in one process, for shardd dev and for tests.
package devcluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/frontend/admission"
	"github.com/shardd/shardd/server"
)

// Config describes the cluster.
type Config struct {
	Nodes int
	// Port is the first of consecutive loopback ports. With 0, each node picks a free one.
	Port int
	// Data holds a directory for each node.
	Data string
	// Name may be empty, for the default.
	Name string
	// Certs, unless empty, has a directory of certificates for each user. The nodes then use TLS, and Client is root.
	Certs string
	// Etcd says that the cluster serves etcd's API.
	Etcd bool
	// Memory is the budget of each node.
	Memory int64
	Logger *zap.Logger
}

// certsOf is a user's directory of certificates, or empty without TLS.
func (cfg Config) certsOf(user string) string {
	if cfg.Certs == "" {
		return ""
	}
	return filepath.Join(cfg.Certs, user)
}

// Cluster is the running nodes and a client of them.
type Cluster struct {
	Client    *client.Client
	Endpoints []string
	nodes     []*server.Server
	// configs has what each node was started with.
	configs []server.Config
}

// Start returns once the cluster serves, having initialised it if it is new. ctx bounds only that wait.
func Start(ctx context.Context, cfg Config) (*Cluster, error) {
	c := &Cluster{}
	if err := c.start(ctx, cfg); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// start starts the nodes, each joining all the earlier ones, and then the client.
func (c *Cluster) start(ctx context.Context, cfg Config) (err error) {
	for i := range cfg.Nodes {
		port := 0
		if cfg.Port != 0 {
			port = cfg.Port + i
		}
		name := fmt.Sprintf("node%d", i+1)
		own := server.Config{
			Data: filepath.Join(cfg.Data, name), Listen: fmt.Sprintf("127.0.0.1:%d", port), Join: slices.Clone(c.Endpoints),
			Cluster: cfg.Name, Memory: cfg.Memory, OpenFiles: admission.FileLimit() / cfg.Nodes, Logger: cfg.Logger.Named(name),
			Certs: cfg.certsOf("node"),
		}
		node, err := server.Start(own)
		if errors.Is(err, server.ErrRetired) {
			cfg.Logger.Warn("leaving out a node that was decommissioned", zap.String("directory", name))
			continue
		}
		if err != nil {
			return err
		}
		c.nodes = append(c.nodes, node)
		c.configs = append(c.configs, own)
		c.Endpoints = append(c.Endpoints, node.Addr())
	}
	c.Client, err = client.Dial(ctx, client.Config{Endpoints: c.Endpoints, Certs: cfg.certsOf("root")})
	if err != nil {
		return err
	}
	return c.initialise(ctx, cfg)
}

// initialise founds the cluster through the last node. That node has all the others as seeds, so it leaves none out.
func (c *Cluster) initialise(ctx context.Context, cfg Config) error {
	last, err := client.Dial(ctx, client.Config{Endpoints: c.Endpoints[len(c.Endpoints)-1:], Certs: cfg.certsOf("root")})
	if err != nil {
		return err
	}
	defer last.Close()
	replicas := 3
	if len(c.nodes) < replicas {
		replicas = 1
	}
	_, err = last.Admin().Init(ctx, replicas, nil, client.ServeEtcd(cfg.Etcd))
	return err
}

// Stop stops the node at Endpoints[i], which hands nothing over first.
func (c *Cluster) Stop(i int) error { return server.CloseCluster(c.nodes[i]) }

// Restart stops that node if it runs, and starts it on its data. If its port has been taken meanwhile, it gets another.
func (c *Cluster) Restart(i int) error {
	if err := c.Stop(i); err != nil {
		return err
	}
	const anyPort = "127.0.0.1:0"
	cfg := c.configs[i]
	cfg.Listen, cfg.HTTP = c.Endpoints[i], anyPort
	node, err := server.Start(cfg)
	if _, taken := errors.AsType[*server.PortTakenError](err); taken {
		cfg.Listen = anyPort
		node, err = server.Start(cfg)
	}
	if err == nil {
		c.nodes[i], c.Endpoints[i] = node, node.Addr()
	}
	return err
}

// StatusPage is the URL of the first node's status page.
func (c *Cluster) StatusPage() string { return "http://" + c.nodes[0].HTTPAddr() + "/" }

// Close stops the client and the nodes.
func (c *Cluster) Close() error {
	var err error
	if c.Client != nil {
		err = c.Client.Close()
	}
	return errors.Join(err, server.CloseCluster(c.nodes...))
}

// ForExample starts one node for an example in the documentation, which has no test to fail or to clean up after it.
func ForExample() (ctx context.Context, c *Cluster, stop func()) {
	data, err := os.MkdirTemp("", "shardd-example")
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	c, err = Start(ctx, Config{Nodes: 1, Data: data, Memory: 64 << 20, Name: rand.Text(), Logger: zap.NewNop()})
	if err != nil {
		log.Fatal(err)
	}
	return ctx, c, func() {
		cancel()
		if err := errors.Join(c.Close(), os.RemoveAll(data)); err != nil {
			log.Fatal(err)
		}
	}
}
