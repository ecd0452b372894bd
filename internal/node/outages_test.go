package node

import (
	"testing"
	"time"

	"github.com/shardd/shardd/internal/test/requests"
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
