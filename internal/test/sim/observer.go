package sim

import (
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement"
	"github.com/shardd/shardd/raft"
)

// observer sees every step of every node. It feeds the checkers, and tells the nemesis of the moments that are worth a
// fault.
type observer struct {
	*world
	raft     *raftChecker
	replicas *replicaChecker
	pins     *pinChecker
	expiry   *expiryChecker
	clocks   *clockChecker
	copies   *copyChecker
	versions ledger
	// etcd says that the revisions of users' keys are the counter's, and so have nothing to do with the system shard's.
	etcd bool
	// replicaStopped says that some replica has stopped, so its shard may be short of a voter and unable to spare another.
	replicaStopped bool
	// lastActive is when a node last logged an entry, or sent more than an idle one does.
	lastActive time.Duration

	// turningPoint is told when a node begins to lead, logs a split or a change of replicas, or notes something about a shard.
	turningPoint func(*machine)
	// mergeStep is told when a leader logs a step of a merge. The last step is the entry that absorbs.
	mergeStep func(id meta.ShardID, last bool)
	// transactionStep is told when a leader logs a prepare or a decision.
	transactionStep func(*machine, *wire.Write)
	// snapshotStep is told when a part of a snapshot is sent.
	snapshotStep func(from, to meta.NodeID)
}

func newObserver(w *world, history time.Duration) *observer {
	versions := ledger{}
	return &observer{
		world: w, raft: newRaftChecker(w), pins: &pinChecker{history: history}, versions: versions,
		turningPoint: func(*machine) {}, mergeStep: func(meta.ShardID, bool) {},
		transactionStep: func(*machine, *wire.Write) {}, snapshotStep: func(_, _ meta.NodeID) {},
		expiry: newExpiryChecker(), clocks: &clockChecker{},
		replicas: &replicaChecker{world: w, versions: versions, seen: map[appliedAt]firstSeen{}},
	}
}

// sent is told of each frame between nodes.
func (w *observer) sent(to meta.NodeID, frame *wire.Frame) {
	if len(frame.SnapshotParts) > 0 {
		w.snapshotStep(meta.NodeID(frame.From), to)
	}
	if !w.idleTraffic(frame) {
		w.lastActive = w.now
	}
	for _, order := range frame.Orders {
		w.stats[Orders]++
		switch placement.Kind(order.Kind) {
		case placement.Merge:
			w.stats[AutomaticMerges]++
		case placement.SplitByLoad:
			w.stats[LoadSplits]++
		}
	}
}

// idleTraffic reports whether a frame has only a heartbeat, a report of no shard, or the answer to a report. In an
// etcd cluster an idle node also reads the counter now and then, for which the system shard's leader may confirm its term.
func (w *observer) idleTraffic(frame *wire.Frame) bool {
	bare := wire.Frame{From: frame.From, Incarnation: frame.Incarnation, Clock: frame.Clock, Heartbeat: frame.Heartbeat, ReportAck: frame.ReportAck}
	if len(frame.Report.GetShards()) == 0 {
		bare.Report = frame.Report
	}
	if w.etcd && onlyReadsCounter(frame) {
		bare.CounterQuestions, bare.CounterAnswers = frame.CounterQuestions, frame.CounterAnswers
		bare.ReadIndexRequests, bare.ReadIndexAcks = frame.ReadIndexRequests, frame.ReadIndexAcks
	}
	return bare.SizeVT() == frame.SizeVT()
}

func onlyReadsCounter(frame *wire.Frame) bool {
	ofUsers := func(l *wire.ReplicaTerm) bool { return meta.ShardID(l.Shard) != meta.SystemShard }
	return !slices.ContainsFunc(frame.CounterQuestions, func(q *wire.CounterQuestion) bool { return q.Count > 0 || len(q.Leaderships) > 0 }) &&
		!slices.ContainsFunc(frame.ReadIndexRequests, func(r *wire.ReadIndexRequest) bool { return slices.ContainsFunc(r.Leaderships, ofUsers) })
}

// logged is told of each entry that a replica appends to its log.
func (w *observer) logged(m *machine, id meta.ShardID, entry raft.Entry, leads bool) {
	w.lastActive = w.now
	if entry.Members != nil || leads && len(entry.Data) == 0 {
		w.turningPoint(m)
	} else if leads {
		command := decode(entry.Data, &wire.Command{})
		w.proposed(m, id, command)
		if id != meta.SystemShard || !w.etcd {
			w.proposedWrites(m, command)
		}
	}
}

func (w *observer) proposed(m *machine, id meta.ShardID, command *wire.Command) {
	if split := command.Split; split != nil {
		w.turningPoint(m)
		if !split.Pinned {
			w.stats[AutomaticSplits]++
		}
	}
	if command.Ceiling != 0 {
		w.turningPoint(m)
		w.stats[Ceilings]++
	}
	if command.NextDescriptor.GetAbsorbing().GetAborted() {
		w.stats[AbortedMerges]++
	}
	if command.Absorb || command.NextDescriptor != nil {
		w.mergeStep(id, command.Absorb)
	}
}

func (w *observer) proposedWrites(m *machine, command *wire.Command) {
	revision := meta.Revision(command.Revision)
	for _, batch := range command.Writes {
		for _, write := range batch.Writes {
			switch write.Kind {
			case wire.Write_EXPIRE:
				if write.Unnumbered {
					break
				}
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
			if write.Unnumbered {
				w.stats[UnnumberedWrites]++
			} else {
				revision++
			}
		}
	}
	if len(command.Writes) > 0 {
		w.pins.writes = append(w.pins.writes, loggedWrite{revision: revision - 1, stamped: meta.Time(command.Stamp.GetTime()), at: w.now})
	}
}

// taskStarted counts the kinds of coordinator task: a commit, the resolution of overdue locks, and the delivery of a
// decision.
func (w *observer) taskStarted(task *meta.CoordinatorTask) {
	switch {
	case task.Revoke != nil:
	case task.Overdue == nil:
		w.stats[Attempts]++
	case task.Overdue.Commit == 0:
		w.stats[LocksResolved]++
	default:
		w.stats[DecisionsDelivered]++
	}
}
