package sim

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement"
	"github.com/shardd/shardd/raft"
)

// watch is who sees every step of every node.
type watch struct {
	*world
	raft     *raftChecker
	replicas *replicaChecker
	pins     *pinChecker
	expiry   *expiryChecker
	clocks   *clockWatch
	copies   *copyChecker
	versions ledger
	// replicaStopped says that one has, so its shard may be short of a voter and unable to spare another.
	replicaStopped bool
	// stirred is when a node last logged an entry, or sent more than an idle one does.
	stirred time.Duration

	// turningPoint is told when a node begins to lead, logs a split or a change of replicas, or notes something about a shard.
	turningPoint func(*machine)
	// mergeStep is told when a leader logs one. The last is the entry that absorbs.
	mergeStep func(id meta.ShardID, last bool)
	// transactionStep is told when a leader logs a prepare or a decision.
	transactionStep func(*machine, *wire.Write)
	// snapshotStep is told when a part of one is sent.
	snapshotStep func(from, to meta.NodeID)
}

func newWatch(w *world, history time.Duration) *watch {
	versions := ledger{}
	return &watch{
		world: w, raft: newRaftChecker(w), pins: &pinChecker{history: history}, versions: versions,
		turningPoint: func(*machine) {}, mergeStep: func(meta.ShardID, bool) {},
		transactionStep: func(*machine, *wire.Write) {}, snapshotStep: func(_, _ meta.NodeID) {},
		expiry: newExpiryChecker(), clocks: &clockWatch{},
		replicas: &replicaChecker{world: w, versions: versions, seen: map[appliedAt]sighting{}},
	}
}

func (w *watch) sent(to meta.NodeID, frame *wire.Frame) {
	if len(frame.SnapshotParts) > 0 {
		w.snapshotStep(meta.NodeID(frame.From), to)
	}
	if !idleTraffic(frame) {
		w.stirred = w.now
	}
	for _, order := range frame.Orders {
		switch w.stats[Orders]++; placement.Kind(order.Kind) {
		case placement.Merge:
			w.stats[AutomaticMerges]++
		case placement.SplitByLoad:
			w.stats[LoadSplits]++
		}
	}
}

// idleTraffic reports whether a frame has only a heartbeat, a report of no shard, or the answer to a report.
func idleTraffic(frame *wire.Frame) bool {
	bare := wire.Frame{From: frame.From, Incarnation: frame.Incarnation, Clock: frame.Clock, Heartbeat: frame.Heartbeat, ReportAck: frame.ReportAck}
	if len(frame.Report.GetShards()) == 0 {
		bare.Report = frame.Report
	}
	return bare.SizeVT() == frame.SizeVT()
}

func (w *watch) logged(m *machine, id meta.ShardID, entry raft.Entry, leads bool) {
	w.stirred = w.now
	if entry.Members != nil || leads && len(entry.Data) == 0 {
		w.turningPoint(m)
	} else if leads {
		command := decode(entry.Data, &wire.Command{})
		w.proposed(m, id, command)
		w.proposedWrites(m, command)
	}
}

func (w *watch) proposed(m *machine, id meta.ShardID, command *wire.Command) {
	if split := command.Split; split != nil {
		if w.turningPoint(m); !split.Pinned {
			w.stats[AutomaticSplits]++
		}
	}
	if command.NextDescriptor.GetAbsorbing().GetAborted() {
		w.stats[AbortedMerges]++
	}
	if command.Absorb || command.NextDescriptor != nil {
		w.mergeStep(id, command.Absorb)
	}
}

func (w *watch) proposedWrites(m *machine, command *wire.Command) {
	revision := meta.Revision(command.Revision)
	for _, batch := range command.Writes {
		for _, write := range batch.Writes {
			switch write.Kind {
			case wire.Write_EXPIRE:
				w.expiry.removals[versionName{string(write.Key), revision}] = removal{
					at: w.now, stamped: meta.Time(command.Stamp.Time), expires: meta.Time(write.Operand), believed: m.process.node.Time(),
				}
			case wire.Write_RETIME:
				w.stats[Retimings]++
			case wire.Write_PREPARE, wire.Write_DECIDE:
				w.transactionStep(m, write)
			default:
			}
			w.expiry.logged(write)
			revision++
		}
	}
	if len(command.Writes) > 0 {
		w.pins.writes = append(w.pins.writes, loggedWrite{revision: revision - 1, stamped: meta.Time(command.Stamp.GetTime()), at: w.now})
	}
}

// errand counts the ways in which transactions are finished.
func (w *watch) errand(errand *meta.CoordinatorTask) {
	switch {
	case errand.Overdue == nil:
		w.stats[Attempts]++
	case errand.Overdue.Commit == 0:
		w.stats[LocksSettled]++
	default:
		w.stats[DecisionsDelivered]++
	}
}
