package main

import (
	"encoding/binary"
	"slices"

	"github.com/shardd/shardd/raft"
)

// replica is what package raft needs around it: a disk, a way to send, and a state machine, which here is a sum.
type replica struct {
	*raft.Raft
	// disk outlives a crash. The sum does not, and is made again from the log.
	disk *raft.Saved
	sum  int64
}

func boot(id raft.ID, config *raft.Config, disk *raft.Saved) *replica {
	saved := *disk
	saved.Entries = slices.Clone(disk.Entries)
	return &replica{Raft: raft.New(id, config, saved), disk: disk}
}

// add only proposes. The sum changes once a majority has the entry, and never if another leader overwrites it first.
func (r *replica) add(delta int64) error {
	_, err := r.Propose(binary.AppendVarint(nil, delta))
	return err
}

// handleReady does the work that ticks, messages and proposals have left.
func (r *replica) handleReady(send func(raft.Message)) {
	ready := r.Ready()
	for _, m := range ready.Messages {
		send(m)
	}
	if ready.MustSync() {
		r.write(ready)
		r.Synced()
	}
	for _, entry := range r.Committed(1 << 20) {
		if entry.Data != nil {
			delta, _ := binary.Varint(entry.Data)
			r.sum += delta
		}
		r.Applied(entry.Index)
	}
}

// write stands for one atomic, synced write. New entries replace any at their places and after.
func (r *replica) write(ready raft.Ready) {
	if ready.State != nil {
		r.disk.HardState = *ready.State
	}
	if len(ready.Entries) > 0 {
		r.disk.Entries = append(r.disk.Entries[:ready.Entries[0].Index-1], ready.Entries...)
	}
}
