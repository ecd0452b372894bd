package oracle

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/shardd/shardd/raft"
)

var (
	seeds = flag.Uint64("seeds", 300, "how many schedules to run")
	only  = flag.Uint64("seed", 0, "run only this schedule")
)

const steps = 150

// reach counts what the schedules got to, so that agreement is not over nothing.
type reach struct{ elections, applied, overwritten int }

func TestSchedulesEndAsInEtcd(t *testing.T) {
	var reached reach
	if *only != 0 {
		newSchedule(t, *only, &reached).run()
		return
	}
	for seed := range *seeds {
		newSchedule(t, seed+1, &reached).run()
	}
	t.Logf("%d schedules: %+v", *seeds, reached)
	if min(reached.elections, reached.applied, reached.overwritten) < int(*seeds) {
		t.Errorf("the schedules reach too little: %+v", reached)
	}
}

type schedule struct {
	t          *testing.T
	seed       uint64
	random     *rand.Rand
	ids        []raft.ID
	ours, etcd group
	story      []string
	reached    *reach
}

func newSchedule(t *testing.T, seed uint64, reached *reach) *schedule {
	random := rand.New(rand.NewPCG(seed, 0))
	ids := []raft.ID{1, 2, 3, 4, 5}[:[]int{1, 2, 3, 3, 3, 4, 5, 5}[random.IntN(8)]]
	cfg := &raft.Config{
		ElectionTicks: 3, PatienceTicks: 8, Rand: rand.New(rand.NewPCG(seed, 1)),
		MessageBytes: 1 << random.IntN(12), WindowBytes: 1 << random.IntN(14), UncommittedBytes: math.MaxInt, UnappliedBytes: math.MaxInt,
	}
	return &schedule{
		t: t, seed: seed, random: random, ids: ids, reached: reached,
		ours: newNetwork(ids, func(id raft.ID) replica[raft.Message] { return startOurs(id, ids, cfg) }),
		etcd: newNetwork(ids, func(id raft.ID) replica[*raftpb.Message] { return startEtcd(id, ids) }),
	}
}

func (s *schedule) run() {
	for range steps {
		s.step()
	}
	s.reached.applied += len(s.ours.outcome(1).Applied)
}

func (s *schedule) step() {
	id := s.ids[s.random.IntN(len(s.ids))]
	// Deposed leaders that have not heard of it are among these.
	leaders := s.some(func(id raft.ID) bool { return s.ours.outcome(id).Leads })
	switch roll := s.random.IntN(20); {
	case roll == 0:
		s.take(func(g group) { g.restart(id) }, "%d restarts", id)
	case roll == 1:
		s.take(func(g group) { g.echo(id) }, "%d gets its messages again", id)
	case roll < 6 || len(leaders) == 0:
		asked := s.some(func(raft.ID) bool { return s.random.IntN(4) > 0 })
		s.take(func(g group) { g.elect(id, asked) }, "%d asks %v for votes", id, asked)
		if s.ours.outcome(id).Leads && !slices.Contains(leaders, id) {
			s.reached.elections++
		}
	default:
		s.lead(leaders[s.random.IntN(len(leaders))], id)
	}
}

func (s *schedule) lead(leader, follower raft.ID) {
	if leader == follower {
		data := fmt.Sprint("v", len(s.story))
		s.take(func(g group) { g.propose(leader, data) }, "%d proposes %s", leader, data)
		return
	}
	// Stopping short puts entries of an earlier term on a majority without one of the leader's own (Figure 8).
	through := raft.Index(max(len(s.ours.outcome(leader).Stored)-s.random.IntN(2)*s.random.IntN(4), 0))
	before := s.ours.outcome(follower).Stored
	s.take(func(g group) { g.replicate(leader, follower, through) }, "%d feeds %d through %d", leader, follower, through)
	if after := s.ours.outcome(follower).Stored; len(after) < len(before) || !slices.Equal(before, after[:len(before)]) {
		s.reached.overwritten++
	}
}

func (s *schedule) some(chosen func(raft.ID) bool) []raft.ID {
	return slices.DeleteFunc(slices.Clone(s.ids), func(id raft.ID) bool { return !chosen(id) })
}

func (s *schedule) take(step func(group), format string, args ...any) {
	s.story = append(s.story, fmt.Sprintf(format, args...))
	step(s.ours)
	step(s.etcd)
	for _, id := range s.ids {
		if got, want := s.ours.outcome(id), s.etcd.outcome(id); !got.equal(want) {
			s.t.Fatalf("%s\nreplica %d of %d is\n%+v\nand in etcd\n%+v\nreplay: go -C raft/oracle test . -seed=%d",
				strings.Join(s.story, "\n"), id, len(s.ids), got, want, s.seed)
		}
	}
}
