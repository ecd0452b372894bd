package rig

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/processes"
)

// devNodes is one more than a shard has replicas, so that those can move.
const devNodes = 4

// startShardd founds a cluster as a user would, and cuts it into shards.
func (s *Store) startShardd(ctx context.Context, options Options) error {
	found := s.startDev
	if options.Apart {
		found = s.startNodes
	}
	if err := found(ctx); err != nil {
		return err
	}
	db, err := client.Dial(ctx, client.Config{Endpoints: s.Endpoints})
	if err != nil {
		return err
	}
	s.release = append(s.release, func() { db.Close() })
	s.Admin = db.Admin()
	if len(options.Cuts) > 0 {
		if err := s.Admin.Split(ctx, options.Cuts...); err != nil {
			return err
		}
	}
	return s.AwaitHealthy(ctx)
}

// startDev runs all the nodes in one process.
func (s *Store) startDev(ctx context.Context) error {
	ports, dir, err := s.reserve()
	if err != nil {
		return err
	}
	dev, err := s.run(filepath.Join(dir, "log"), "shardd",
		"dev", "--etcd", "--nodes", strconv.Itoa(devNodes), "--port", strconv.Itoa(ports.Port(0)), "--data", filepath.Join(dir, "data"))
	if err != nil {
		return err
	}
	for i := range devNodes {
		s.Endpoints = append(s.Endpoints, ports.Address(i))
	}
	err = processes.Await(ctx, func() error {
		if dev.Exited() || strings.Contains(dev.Log(), "is serving") {
			return nil
		}
		return errors.New("shardd dev does not serve")
	})
	if dev.Exited() {
		return errors.New("shardd dev did not start")
	}
	return err
}

// startNodes runs three nodes in a process each.
func (s *Store) startNodes(ctx context.Context) (err error) {
	s.nodes, err = processes.Start(Built("shardd"), 3)
	if err != nil {
		return err
	}
	s.release = append(s.release, s.nodes.Close)
	s.Endpoints = s.nodes.Endpoints()
	for _, node := range s.nodes.Nodes {
		s.members = append(s.members, node)
	}
	found := exec.CommandContext(ctx, Built("shardctl"), "--endpoints", strings.Join(s.Endpoints, ","), "init", "--etcd")
	found.Env = processes.Environ()
	if output, err := found.CombinedOutput(); err != nil {
		return fmt.Errorf("shardctl init: %w: %s", err, output)
	}
	return nil
}
