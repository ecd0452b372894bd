package fleet

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// stepTime is the delay of every frame, sync and job. With only one delay, time needs no queue of events.
const stepTime = time.Millisecond

// cluster is the machines, their clock and the network between them.
type cluster struct {
	now    time.Duration
	random *rand.Rand
	// machines is in order of id, from 1. placer is the one that last led the system shard.
	machines []*machine
	placer   *machine
	// record is the operator's copy, and reply the answer to its last change.
	record *wire.Cluster
	reply  *api.Reply
	meter  *meter
}

func newCluster(failureTimeout time.Duration, random *rand.Rand) *cluster {
	return &cluster{random: random, meter: newMeter(0), record: &wire.Cluster{Id: "fleet", Settings: &wire.Settings{
		Replicas: zones, ShardBytes: shardBytes, Balance: true, HistoryMs: history.Milliseconds(),
		FailureTimeoutMs: uint32(failureTimeout.Milliseconds()), RepairAfterMs: repairAfter.Milliseconds(),
	}}}
}

func (c *cluster) live() []*machine {
	return slices.DeleteFunc(slices.Clone(c.machines), func(m *machine) bool { return m.node == nil })
}

// enlist adds machines with empty disks, and names them in the operator's copy of the record.
func (c *cluster) enlist(count int) []*machine {
	for range count {
		id := meta.NodeID(len(c.machines) + 1)
		c.machines = append(c.machines, newMachine(id))
		c.record.Members = append(c.record.Members, &wire.Member{Id: uint32(id), Zone: fmt.Sprint("zone", zoneOf(id)+1)})
	}
	return c.machines[len(c.machines)-count:]
}

func (c *cluster) admit(machines []*machine, founders ...meta.NodeID) {
	for _, m := range machines {
		node.Admit(m.store, &wire.Identity{ClusterId: c.record.Id, Node: uint32(m.id), Incarnation: 1}, c.record, founders)
	}
}

func (c *cluster) found(count int) []*machine {
	machines := c.enlist(count)
	c.admit(machines, founders...)
	return machines
}

// join adds members with one write to the system shard.
func (c *cluster) join(count int) ([]*machine, error) {
	joiners := c.enlist(count)
	put := &api.Writes{Session: make([]byte, len(meta.SessionID{})), Writes: []*api.Write{{
		// Each join leaves more machines than the last, so their number can serve as its sequence number.
		Sequence: uint64(len(c.machines)), FirstSentUptime: int64(c.placer.node.Uptime()),
		Key: []byte(meta.ClusterKey), Value: wire.Encode(c.record),
	}}}
	c.placer.next.requests = []*api.Request{{Shard: uint64(meta.SystemShard), Op: &api.Request_Writes{Writes: put}}}
	c.reply = nil
	for end := c.now + time.Second; c.reply == nil && c.now < end; {
		c.step()
	}
	results := c.reply.GetResults()
	if len(results) != 1 || results[0].Outcome != api.Outcome_OK {
		return nil, fmt.Errorf("%v answers the new cluster record with {%v}", c.placer.id, c.reply)
	}
	c.record.Revision = results[0].Revision
	c.admit(joiners)
	return joiners, nil
}

func (c *cluster) start(machines []*machine) {
	const memory = 1 << 30
	for _, m := range machines {
		m.start(c.now, node.Config{
			Limits: node.LimitsFor(memory), Rand: rand.New(rand.NewPCG(c.random.Uint64(), 0)), Observe: c.observe,
		})
	}
}

func (c *cluster) observe(shard meta.ShardID, replica meta.ReplicaID, ready raft.Ready, status raft.Status) {
	c.meter.countReady(store.Address{Shard: shard, Replica: replica}, ready, status)
	if shard == meta.SystemShard && status.Role == raft.Leader {
		c.placer = c.machines[replica.Node()-1]
	}
}

// step gives a turn to every node that has something to do. What the turns yield arrives in the next step.
func (c *cluster) step() {
	c.now += stepTime
	for _, m := range c.machines {
		m.arrive()
	}
	for _, m := range c.machines {
		if m.due(c.now) {
			c.carryOut(m, m.turn(c.now))
		}
	}
}

func (c *cluster) carryOut(m *machine, out node.Output) {
	c.meter.countOutput(c.now, m.id, out)
	for _, sent := range out.Frames {
		if to := c.machines[sent.To-1]; to.node != nil {
			to.next.frames = append(to.next.frames, sent.Frame)
		}
	}
	for _, answered := range out.Replies {
		c.reply = answered.Frame.Replies[0]
	}
	for _, job := range out.Jobs {
		if m == c.placer {
			c.meter.timePass(job)
		} else {
			job.Run()
		}
	}
	m.next.jobs = append(m.next.jobs, out.Jobs...)
	m.next.batch = out.Batch
}
