package node

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/peers"
)

// These keep callers compiling until they use Stats, GC and Peers.

type (
	Liveness  = peers.Liveness
	Listening = peers.Listening
)

const (
	Undecided = peers.Undecided
	Heard     = peers.Heard
	Silent    = peers.Silent
)

type Vitals struct {
	Stats
	PeersDown int
}

func (n *Node) Vitals() Vitals                              { return Vitals{n.Stats(), len(n.peers.Unheard())} }
func (n *Node) Stalled() bool                               { return n.Stats().Stalled }
func (n *Node) DiskFull() bool                              { return n.Stats().DiskFull }
func (n *Node) Elections() uint64                           { return n.Stats().Elections }
func (n *Node) Unheard() []meta.NodeID                      { return n.Stats().Unheard }
func (n *Node) Clocks() hlc.Health                          { return n.Stats().Clocks }
func (n *Node) ForceGC()                                    { n.gc.ForceGC() }
func (n *Node) ReplicasInGC() int                           { return n.gc.ReplicasInGC() }
func (n *Node) BeginListening() Listening                   { return n.peers.BeginListening() }
func (n *Node) Listen(l Listening, id meta.NodeID) Liveness { return n.peers.Listen(l, id) }
