package fleet

import (
	"fmt"
	"syscall"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// meter counts what the nodes do in one stretch of a run.
type meter struct {
	sent                    map[meta.NodeID]messages
	created                 map[store.Address]struct{}
	offers, elections, jobs int
	longestPass             RealTime
	// lastWork is when a node last synced or sent a frame that is not routine, and lastFrame the last such frame.
	lastWork  time.Duration
	lastFrame node.PeerFrame
}

type messages struct{ heartbeats, others int }

func newMeter(now time.Duration) *meter {
	return &meter{sent: make(map[meta.NodeID]messages), created: make(map[store.Address]struct{}), lastWork: now}
}

func (m *meter) countReady(replica store.Address, ready raft.Ready, status raft.Status) {
	// A replica begins with an empty log, and those of the starting layout never have one.
	if status.Last.Index == 0 {
		m.created[replica] = struct{}{}
	}
	for _, e := range ready.Entries {
		if opensTerm := len(e.Data) == 0; opensTerm && status.Role == raft.Leader {
			m.elections++
		}
	}
}

func (m *meter) countOutput(now time.Duration, from meta.NodeID, out node.Output) {
	m.jobs += len(out.Jobs)
	if out.Batch != nil {
		m.lastWork = now
	}
	if len(out.Frames) == 0 {
		return
	}
	sent := m.sent[from]
	for _, f := range out.Frames {
		if f.Frame.Heartbeat != nil && f.Frame.Cluster == nil {
			sent.heartbeats++
			continue
		}
		sent.others++
		if !onlyAboutDisk(f.Frame) {
			m.lastWork = now
			m.lastFrame = f
		}
		for _, part := range f.Frame.SnapshotParts {
			if part.Offer != nil {
				m.offers++
			}
		}
	}
	m.sent[from] = sent
}

// onlyAboutDisk compares sizes, so that it need not name every other part of a frame.
func onlyAboutDisk(f *wire.Frame) bool {
	if f.Report == nil && f.ReportAck == nil || len(f.Report.GetShards()) > 0 {
		return false
	}
	bare := wire.Frame{From: f.From, Incarnation: f.Incarnation, Clock: f.Clock, Report: f.Report, ReportAck: f.ReportAck}
	return f.SizeVT() == bare.SizeVT()
}

// RealTime is how long something took by the wall clock, and in processor time, which other programs cannot stretch.
// Both include what the collector did meanwhile, for the heap of all the nodes.
type RealTime struct{ Wall, CPU time.Duration }

// timePass is the only use of real clocks, and has no effect on the run.
func (m *meter) timePass(job *node.Job) {
	wall, cpu := time.Now(), cpuTime()
	job.Run()
	m.longestPass = RealTime{Wall: max(m.longestPass.Wall, time.Since(wall)), CPU: max(m.longestPass.CPU, cpuTime()-cpu)}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (m *meter) describeLast() string {
	if m.lastFrame.Frame == nil {
		return "no frame but routine ones was sent"
	}
	return fmt.Sprintf("%v was sent {%.500v}", m.lastFrame.To, m.lastFrame.Frame)
}

func (m *meter) traffic(machines []*machine, window time.Duration) Traffic {
	var all, busiest messages
	for _, machine := range machines {
		sent := m.sent[machine.id]
		all = messages{all.heartbeats + sent.heartbeats, all.others + sent.others}
		if sent.heartbeats+sent.others > busiest.heartbeats+busiest.others {
			busiest = sent
		}
	}
	return Traffic{Nodes: len(machines), Mean: all.over(window * time.Duration(len(machines))), Busiest: busiest.over(window)}
}

func (m messages) over(d time.Duration) Rate {
	return Rate{Heartbeats: float64(m.heartbeats) / d.Seconds(), Others: float64(m.others) / d.Seconds()}
}
