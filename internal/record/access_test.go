package record

import (
	"context"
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

func TestEveryLeaseMeetsEverySettledRevoke(t *testing.T) {
	record := &wire.Cluster{Members: []*wire.Member{{State: wire.Member_RETIRED}}}
	for members := 1; members <= 7; members++ {
		record.Members = append(record.Members, &wire.Member{})
		for confirmed := range members + 1 {
			for heard := range members + 1 {
				if record.Settles(confirmed) && record.KnownTo(heard) && confirmed+heard <= members {
					t.Errorf("of %d members, %d settle a revoke and %d others give a lease", members, confirmed, heard)
				}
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
		switch reach := (Reach{Unconfirmed: silent, settled: began}); {
		case !(Reach{}).AwaitLeases(t.Context()) || time.Since(began) > 0:
			t.Error("it waits although all have confirmed")
		case (Reach{Unconfirmed: silent}).AwaitLeases(t.Context()):
			t.Error("it is done although no majority has confirmed")
		case reach.AwaitLeases(brief):
			t.Error("it is done although its time was too short")
		case !reach.AwaitLeases(t.Context()) || time.Since(began) <= leaseTime:
			t.Errorf("it has waited %v", time.Since(began))
		}
	})
}
