package server_test

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/server"
)

func (r *rig) awaitRetirement(n *node) {
	r.Helper()
	select {
	case <-n.Done():
	case <-r.ctx.Done():
		r.Fatalf("the retired node at %s has not stopped", n.Addr())
	}
	r.wantError(n.Err(), server.ErrRetired, n.cfg.Data)
	r.awaitLog(n, "retired")
}

func (r *rig) wantStates(n *node, want ...client.NodeState) {
	r.Helper()
	listed, err := r.dial(n).Admin().Nodes(r.ctx)
	r.must(err)
	if !slices.EqualFunc(listed, want, func(n client.Node, state client.NodeState) bool { return n.State == state }) {
		r.Fatalf("the nodes are %+v, want %v", listed, want)
	}
}

func (r *rig) listing(dir string) (files []string) {
	r.must(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			files = append(files, fmt.Sprint(path, info.Size(), info.ModTime()))
		}
		return err
	}))
	return files
}

func TestDecommissionThroughTheNodeThatLeaves(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(4, 3)
	r.put(nodes[0], "a", "1")
	admin := r.dial(nodes[0]).Admin()
	r.must(admin.Split(r.ctx, "g", "m"))
	r.must(admin.Decommission(r.ctx, 1, nil))
	r.awaitRetirement(nodes[0])
	r.must(admin.Decommission(r.ctx, 1, nil))

	admin = r.dial(nodes[1]).Admin()
	r.must(admin.Decommission(r.ctx, 1, nil))
	r.wantValue(nodes[1], "a", "1")
	r.awaitHealthy(nodes[1], 3)
	r.wantStates(nodes[1], client.NodeRetired, client.NodeLive, client.NodeLive, client.NodeLive)
	status, err := admin.Status(r.ctx)
	if r.must(err); status.Nodes != 3 || len(status.Problems) > 0 {
		t.Errorf("the status is %+v, want three nodes and no problem", status)
	}
	r.wantError(admin.Move(r.ctx, 2, 2, 1), client.ErrInvalid, "n1 is retired")
	r.wantError(admin.Decommission(r.ctx, 2, nil), client.ErrInvalid, "too few nodes would remain: 2")
	r.wantError(admin.Decommission(r.ctx, 9, nil), client.ErrInvalid, "no node n9")

	before := r.listing(nodes[0].cfg.Data)
	_, err = server.Start(nodes[0].cfg)
	r.wantError(err, server.ErrConfig, "retired", "empty")
	if after := r.listing(nodes[0].cfg.Data); !slices.Equal(before, after) {
		t.Errorf("the refusal changed the directory from %v to %v", before, after)
	}

	cfg := r.config(nodes[1])
	cfg.Listen = nodes[0].Addr()
	r.wantID(r.start(cfg), 5)
	r.awaitHealthy(nodes[1], 4)
}

func TestANodeRetiredWhileDeadCannotComeBack(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(4, 3)
	r.put(nodes[0], "a", "1")
	r.must(nodes[1].Close())
	r.must(r.dial(nodes[0]).Admin().Decommission(r.ctx, 2, nil))
	r.awaitHealthy(nodes[0], 3)
	r.awaitRetirement(r.restart(nodes[1], r.anyPort))
	r.wantValue(nodes[0], "a", "1")
}

func TestABlockedDecommissionSaysWhyAndResumes(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(4, 3)
	admin := r.dial(nodes[0]).Admin()
	shard, err := admin.Locate(r.ctx, "a")
	r.must(err)
	spare := slices.IndexFunc(nodes, func(n *node) bool { return !slices.Contains(shard.Replicas, r.awaitMember(n)) })
	stayer, leaver := nodes[shard.Replicas[0]-1], shard.Replicas[1]
	r.must(nodes[spare].Close())

	admin = r.dial(stayer).Admin()
	interrupted, interrupt := context.WithCancel(r.ctx)
	defer interrupt()
	err = admin.Decommission(interrupted, leaver, func(p client.DecommissionProgress) {
		if p.Replicas > 0 && strings.Contains(p.Blocked, "live node with room") {
			interrupt()
		}
	})
	r.wantError(err, client.ErrUnknownOutcome, "live node with room", "goes on")
	r.wantError(err, context.Canceled)
	r.wantError(admin.Decommission(r.ctx, shard.Replicas[0], nil), client.ErrInvalid, leaver.String()+" is leaving")
	listed, err := admin.Nodes(r.ctx)
	if r.must(err); listed[leaver-1].State != client.NodeLeaving {
		t.Errorf("the nodes are %+v, want %v leaving", listed, leaver)
	}

	r.restart(nodes[spare], nodes[spare].Addr())
	r.must(admin.Decommission(r.ctx, leaver, nil))
	r.awaitRetirement(nodes[leaver-1])
}

func TestOfTwoDecommissionsThatLeaveTooFewOneWins(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(4, 3)
	first, second := r.dial(nodes[2]).Admin(), r.dial(nodes[3]).Admin()
	winner, loss := r.race(
		func() error { return first.Decommission(r.ctx, 1, nil) },
		func() error { return second.Decommission(r.ctx, 2, nil) })
	r.wantError(loss, client.ErrInvalid, "too few nodes")
	r.awaitRetirement(nodes[winner])
	r.awaitHealthy(nodes[1-winner], 3)
}
