package placement

import (
	"testing"
	"time"
)

// crossing has the first shard's transactions reach into another.
func crossing(operations, into int) edit {
	return func(s *scene) {
		s.shard(2).Crossing = operations
		s.shard(2).Reach = s.shard(2).Range.Hull(s.shard(into).Range)
	}
}

func TestABoundaryThatCutsManyCallsIsRemoved(t *testing.T) {
	const three = "123 231 312"
	busy := loads(5000, 5000, 5000)
	checkRules(t, []ruleCase{
		{"many", "aaa", three, with(busy, unpinned(3), crossing(2000, 3)), "2: merge"},
		{"few", "aaa", three, with(busy, unpinned(3), crossing(1000, 3)), ""},
		{"an operator's", "aaa", three, with(busy, crossing(2000, 3)), ""},
		{"too large to stay merged", "aaa", three, with(busy, unpinned(3), crossing(2000, 3), sizes(35, 35, 35)), ""},
		{"two in a row", "aaa", three, with(busy, unpinned(3), unpinned(4), crossing(3000, 4)), "2: merge"},
		{"not one if the other stays", "aaa", three, with(busy, unpinned(3), crossing(3000, 4)), ""},
		{"with balance off", "aaa", three, with(busy, unpinned(3), crossing(2000, 3), balanceOff), ""},
	})
}

// runWithGain runs a load that one shard serves at 50,000 calls a second, and that several serve at a multiple of that.
func runWithGain(m *model, gain float64, length time.Duration) {
	for range int(length.Seconds()) {
		calls, before := 50_000.0, 0
		if m.first.next != nil {
			calls *= gain
		}
		for s := range m.users {
			before += s.calls
		}
		for s := range m.users {
			s.calls, s.LoadDivisible = int(calls*float64(max(s.calls, 1))/float64(max(before, 1))), true
			m.report(s)
		}
		m.run(time.Second)
	}
}

func TestASplitThatSlowsItsLoadIsUndoneAndSeldomTriedAgain(t *testing.T) {
	m := settledModel(t, inTurn(3, 1), 1, noSize)
	runWithGain(m, 0.65, 20*time.Minute)
	if m.first.next != nil {
		t.Errorf("%+v is still split", m.first.Shard)
	}
	m.want(SplitByLoad, 3, 3)
	runWithGain(m, 1.5, 10*time.Minute)
	if m.first.next == nil {
		t.Errorf("%+v has not been tried again", m.first.Shard)
	}
}

func TestASplitThatDoesNoHarmStays(t *testing.T) {
	m := settledModel(t, inTurn(3, 1), 1, noSize)
	runWithGain(m, 1, 3*time.Minute)
	m.want(SplitByLoad, 2, 8)
	m.want(Merge, 0, 0)
}

func TestTheFirstShardToReportARiseOfAllCallsIsNotSplit(t *testing.T) {
	m := settledModel(t, inTurn(3, 1), 9, noSize)
	for s := range m.users {
		s.calls, s.LoadDivisible = 5000, true
		m.report(s)
	}
	m.run(time.Minute)
	for s := range m.users {
		s.calls *= 10
		m.report(s)
		m.run(250 * time.Millisecond)
	}
	m.run(time.Minute)
	m.want(SplitByLoad, 0, 0)
}
