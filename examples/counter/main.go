// Command counter replicates a number with package raft alone, through the crash and the restart of a leader.
//
//	go run ./examples/counter
//
// Its disks and its network are in memory, and its log is never cut, so it needs no snapshots.
package main

import (
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/shardd/shardd/raft"
)

var ids = []raft.ID{1, 2, 3}

// group holds the replicas that are up.
type group map[raft.ID]*replica

func main() {
	config := &raft.Config{
		ElectionTicks: 3, PatienceTicks: 8, Rand: rand.New(rand.NewPCG(1, 2)),
		MessageBytes: 1 << 20, WindowBytes: 4 << 20, UncommittedBytes: 8 << 20, UnappliedBytes: 8 << 20,
	}
	g := group{}
	for _, id := range ids {
		g[id] = boot(id, config, &raft.Saved{Members: raft.Membership{Voters: ids}})
	}
	g.add(5)
	fmt.Println("after adding 5:", g.sums())

	crashed := g.leader()
	id := crashed.Status().ID
	delete(g, id)
	g.add(2)
	fmt.Println("after adding 2 without the first leader:", g.sums())

	g[id] = boot(id, config, crashed.disk)
	g.runAWhile()
	fmt.Println("after its restart:", g.sums())
}

func (g group) add(delta int64) {
	if err := g.leader().add(delta); err != nil {
		log.Fatal(err)
	}
	g.runAWhile()
}

// leader lets time pass until the group has a leader, and returns that replica.
func (g group) leader() *replica {
	for ; ; g.runAWhile() {
		for _, r := range g {
			if r.Status().Role == raft.Leader {
				return r
			}
		}
	}
}

// runAWhile runs enough heartbeat intervals for any news to spread.
func (g group) runAWhile() {
	for range 20 {
		for _, id := range ids {
			if r := g[id]; r != nil {
				r.Tick()
				r.handleReady(g.send)
			}
		}
	}
}

// send loses a message for a replica that is down, as a network may lose any.
func (g group) send(m raft.Message) {
	if to := g[m.To]; to != nil {
		to.Step(m)
	}
}

func (g group) sums() (sums []int64) {
	for _, r := range g {
		sums = append(sums, r.sum)
	}
	return sums
}
