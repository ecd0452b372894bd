package raft_test

import (
	"fmt"
	"math/rand/v2"

	"github.com/shardd/shardd/raft"
)

// Three replicas elect a leader and apply one proposal. A real host has a disk and a network where this has comments.
func Example() {
	config := &raft.Config{
		ElectionTicks: 3, PatienceTicks: 8, Rand: rand.New(rand.NewPCG(1, 2)),
		MessageBytes: 1 << 20, WindowBytes: 4 << 20, UncommittedBytes: 8 << 20, UnappliedBytes: 8 << 20,
	}
	members := raft.Membership{Voters: []raft.ID{1, 2, 3}}
	group := map[raft.ID]*raft.Raft{}
	for _, id := range members.Voters {
		group[id] = raft.New(id, config, raft.Saved{Members: members})
	}

	proposed := false
	for range 20 {
		for _, id := range members.Voters {
			r := group[id]
			r.Tick()
			if !proposed {
				_, err := r.Propose([]byte("hello"))
				proposed = err == nil
			}
			ready := r.Ready()
			for _, m := range ready.Messages {
				group[m.To].Step(m) // Send it.
			}
			if ready.MustSync() {
				r.Synced() // First write ready.State and ready.Entries, and sync.
			}
			for _, e := range r.Committed(1 << 20) {
				if e.Data != nil {
					fmt.Printf("replica %d applies %q\n", id, e.Data)
				}
				r.Applied(e.Index)
			}
		}
	}
	// Unordered output:
	// replica 1 applies "hello"
	// replica 2 applies "hello"
	// replica 3 applies "hello"
}
