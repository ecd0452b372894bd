package oracle

import (
	"io"
	"log"
	"math"
	"slices"

	etcdraft "go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/raft"
)

// etcd hosts a replica of etcd's Raft.
type etcd struct {
	id   raft.ID
	disk etcdDisk
	node *etcdraft.RawNode

	state           raft.HardState
	stored, applied []entry
}

// etcdDisk has its voters from the start, without an entry or a snapshot to name them.
type etcdDisk struct {
	*etcdraft.MemoryStorage
	voters []uint64
}

func (d etcdDisk) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	state, _, err := d.MemoryStorage.InitialState()
	return state, raftpb.EnsureConfState(&raftpb.ConfState{Voters: d.voters}), err
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func startEtcd(id raft.ID, voters []raft.ID) *etcd {
	e := &etcd{id: id, disk: etcdDisk{MemoryStorage: etcdraft.NewMemoryStorage()}}
	for _, voter := range voters {
		e.disk.voters = append(e.disk.voters, uint64(voter))
	}
	e.restart()
	return e
}

func (e *etcd) restart() {
	var err error
	e.node, err = etcdraft.NewRawNode(&etcdraft.Config{
		ID: uint64(e.id), Storage: e.disk, Applied: uint64(len(e.applied)),
		HeartbeatTick: 1, ElectionTick: 1 << 20, MaxSizePerMsg: math.MaxUint64, MaxInflightMsgs: 1 << 10,
		Logger: &etcdraft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	})
	must(err)
}

func (e *etcd) campaign()              { must(e.node.Campaign()) }
func (e *etcd) propose(data string)    { must(e.node.Propose([]byte(data))) }
func (e *etcd) heartbeat()             { e.node.Tick() }
func (e *etcd) step(m *raftpb.Message) { must(e.node.Step(m)) }

func (e *etcd) work() (sent []envelope[*raftpb.Message]) {
	for e.node.HasReady() {
		ready := e.node.Ready()
		if state := ready.HardState; !etcdraft.IsEmptyHardState(state) {
			must(e.disk.SetHardState(state))
			e.state = raft.HardState{Term: raft.Term(state.GetTerm()), Vote: raft.ID(state.GetVote())}
		}
		must(e.disk.Append(ready.Entries))
		for _, stored := range ready.Entries {
			e.stored = append(e.stored[:stored.GetIndex()-1], entryOf(stored))
		}
		for _, committed := range ready.CommittedEntries {
			e.applied = append(e.applied, entryOf(committed))
		}
		for _, m := range ready.Messages {
			sent = append(sent, wrapEtcd(m))
		}
		e.node.Advance(ready)
	}
	return sent
}

func entryOf(e *raftpb.Entry) entry { return entry{raft.Term(e.GetTerm()), string(e.GetData())} }

func wrapEtcd(m *raftpb.Message) envelope[*raftpb.Message] {
	return envelope[*raftpb.Message]{
		from: raft.ID(m.GetFrom()), to: raft.ID(m.GetTo()), term: raft.Term(m.GetTerm()),
		voting:  m.GetType() == raftpb.MsgVote || m.GetType() == raftpb.MsgVoteResp,
		accepts: m.GetType() == raftpb.MsgAppResp && !m.GetReject(), index: raft.Index(m.GetIndex()),
		through: func(last raft.Index) *raftpb.Message {
			cut := proto.CloneOf(m)
			cut.Entries = slices.DeleteFunc(cut.Entries, func(e *raftpb.Entry) bool { return e.GetIndex() > uint64(last) })
			return cut
		},
	}
}

func (e *etcd) outcome() outcome {
	return outcome{HardState: e.state, Leads: e.node.BasicStatus().RaftState == etcdraft.StateLeader, Stored: e.stored, Applied: e.applied}
}
