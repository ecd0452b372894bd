package node

import (
	"testing"
	"time"
)

func TestTheOutageOfAnAbsorbedShardLastsUntilTheMergeIsApplied(t *testing.T) {
	r := newRig(t)
	r.do("a", split([]byte("m")))
	r.wait(3 * time.Second)
	began := r.now.Wall
	r.do("a", merge("m"))
	left := r.holder("m")
	if outage := left.service.outage; left != r.holder("a") || outage.Ended < began {
		t.Errorf("after a merge that began at %d, the leader's last outage is %+v", began, outage)
	}
}
