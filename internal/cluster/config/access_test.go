package config

import (
	"context"
	"math/bits"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

func TestTwoAdminsCannotBothBeBarredByEachOther(t *testing.T) {
	record := &wire.Cluster{}
	if Bar(&api.Certificate{Fingerprint: "a"}, "a")(record) == nil {
		t.Error("an admin has barred their own certificate")
	}
	if err := Bar(&api.Certificate{Fingerprint: "b"}, "a")(record); err != nil {
		t.Fatal(err)
	}
	if Bar(&api.Certificate{Fingerprint: "a"}, "b")(record) == nil || record.Bars("a") || !record.Bars("b") {
		t.Errorf("the bars are %v", record.Barred)
	}
}

// nodeSet has a bit for each node, from n1 up.
type nodeSet uint

func (s nodeSet) ids() (ids []meta.NodeID) {
	for ; s != 0; s &= s - 1 {
		ids = append(ids, meta.NodeID(bits.TrailingZeros(uint(s))+1))
	}
	return ids
}

func recordOf(members int, retired nodeSet) *wire.Cluster {
	record := &wire.Cluster{}
	for id := range uint32(members) {
		record.Members = append(record.Members, &wire.Member{Id: id + 1})
	}
	return record.Retiring(retired.ids())
}

func TestEveryLeaseOnAnyEarlierRecordMeetsEverySettledRevoke(t *testing.T) {
	const members, all = 6, nodeSet(1<<6 - 1)
	for retired := range all {
		record := recordOf(members, retired)
		for confirmed := range all + 1 {
			if confirmed&retired != 0 || !record.Settles(confirmed.ids()) {
				continue
			}
			for then := 1; then <= members; then++ {
				for retiredThen := range nodeSet(1 << then) {
					silent := (1<<then - 1) &^ confirmed &^ retiredThen
					if retiredThen&^retired == 0 && silent&^retired != 0 && recordOf(then, retiredThen).KnownTo(len(silent.ids())) {
						t.Fatalf("%v settle a revoke with %v retired, yet %v have a lease on the record of %d members less %v",
							confirmed.ids(), retired.ids(), silent.ids(), then, retiredThen.ids())
					}
				}
			}
		}
	}
}

func TestOneSilentNodeHoldsUpNeitherARevokeNorALease(t *testing.T) {
	for members := 3; members <= 7; members++ {
		record := recordOf(members, 0)
		for silent := range members {
			if confirmed := nodeSet(1<<members-1) &^ (1 << silent); !record.Settles(confirmed.ids()) {
				t.Errorf("%v of %d members settle nothing", confirmed.ids(), members)
			}
		}
		if !record.KnownTo((members + 1) / 2) {
			t.Errorf("half of %d members give no lease", members)
		}
	}
}

func TestARevokeOutwaitsTheLeaseOfANodeThatIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, silent := time.Now(), []meta.NodeID{3}
		brief, cancel := context.WithTimeout(t.Context(), leaseTime)
		defer cancel()
		switch reach := (Delivery{Unconfirmed: silent, settled: began}); {
		case !(Delivery{}).AwaitLeases(t.Context()) || time.Since(began) > 0:
			t.Error("it waits although all have confirmed")
		case (Delivery{Unconfirmed: silent}).AwaitLeases(t.Context()):
			t.Error("it is done although no majority has confirmed")
		case reach.AwaitLeases(brief):
			t.Error("it is done although its time was too short")
		case !reach.AwaitLeases(t.Context()) || time.Since(began) <= leaseTime:
			t.Errorf("it has waited %v", time.Since(began))
		}
	})
}
