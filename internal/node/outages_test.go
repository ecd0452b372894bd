package node

import (
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/test/requests"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/shard"
)

func TestTheOutageOfAnAbsorbedShardLastsUntilTheMergeIsApplied(t *testing.T) {
	r := newRig(t)
	r.do("a", requests.Split([]byte("m")))
	r.wait(3 * time.Second)
	began := r.now.Wall
	r.do("a", requests.Merge("m"))
	left := r.holder("m")
	if outage := left.leader.outages.last; left != r.holder("a") || outage.Ended < began {
		t.Errorf("after a merge that began at %d, the leader's last outage is %+v", began, outage)
	}
}

func TestAnOutageThatEndedBeforeTheTimeWasConfirmedEndsAsMuchLaterAsTheTimeWasBehind(t *testing.T) {
	const behind = 300 * time.Millisecond
	start := meta.Time(epoch)
	clock := hlc.New(epoch, &wire.Clocks{Time: int64(start)}, hlc.Reading{Wall: start.Add(behind)})
	var outages outageTracker
	outages.committed(clock, &shard.State{}, false)
	if outages.last.Ended != start {
		t.Fatalf("by the stored time %d, the outage is %+v", start, outages.last)
	}
	clock.Advance(hlc.Reading{Wall: start.Add(behind + time.Second), Elapsed: time.Second})
	clock.Follow(nil, 1)
	outages.check(clock)
	if want := (shard.Outage{Ended: start.Add(behind), Length: shard.LongOutage}); outages.last != want {
		t.Errorf("the outage is %+v, want %+v", outages.last, want)
	}
}
