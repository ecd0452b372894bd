package node_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/host"
	"github.com/shardd/shardd/router"
)

// leaseHost is a node together with a router, since the end of a lease takes both.
type leaseHost struct{ *host.Host }

func (h leaseHost) run(op router.Op) *api.Result {
	h.Helper()
	return h.Do(&router.Call{Op: op})
}

func (h leaseHost) putLeased(id meta.LeaseID, key string) {
	h.Helper()
	enrol := &router.EnrolLeaseOp{ID: id, Key: key}
	h.run(enrol)
	if put := h.run(&router.WriteOp{Key: key, Change: router.Change{Lease: id, LeaseChecked: enrol.Checked}}); put.Outcome != api.Outcome_OK {
		h.Fatalf("the put of %q gave %v", key, put)
	}
}

func (h leaseHost) holds(key string) bool {
	return h.run(&router.GetOp{Key: key}).Outcome == api.Outcome_OK
}

func (h leaseHost) lastRevision() int64 {
	return h.run(&router.GetOp{System: true, Key: meta.CompactedKey}).AsOf
}

// records counts the leases without helping to revoke any.
func (h leaseHost) records() int {
	list := &router.ListLeasesOp{WithClosed: true}
	h.run(list)
	return len(list.Leases)
}

func TestALeaseLastsItsTimeFromTheLastRenewalAndThenTakesItsKeysAtOneRevision(t *testing.T) {
	h := leaseHost{host.NewEtcd(t)}
	const ttl = 20 * time.Second
	h.run(&router.SplitOp{Keys: []string{"m"}})
	h.run(&router.GrantLeaseOp{ID: 1, TTL: ttl})
	h.putLeased(1, "a")
	h.putLeased(1, "z")
	for range 20 {
		h.Tick()
	}
	h.run(&router.RenewLeaseOp{ID: 1})
	renewed, before := h.Now.Elapsed, h.lastRevision()
	h.Await(func() bool { return !h.holds("a") || !h.holds("z") })
	if lasted := h.Now.Elapsed - renewed; lasted < ttl || lasted > ttl+2*time.Second {
		t.Errorf("a lease of %v lasted %v", ttl, lasted)
	}
	if h.holds("a") || h.holds("z") || h.records() != 0 || h.lastRevision() != before+1 {
		t.Errorf("%d leases are left, and the revision has gone from %d to %d", h.records(), before, h.lastRevision())
	}
}

func TestARevocationIsFinishedAfterItsCallerAndItsLeaderHaveGone(t *testing.T) {
	h := leaseHost{host.NewEtcd(t)}
	h.run(&router.GrantLeaseOp{ID: 1, TTL: time.Hour})
	h.putLeased(1, "a")
	h.run(&router.WriteOp{System: true, Key: meta.LeaseID(1).Key(), Change: router.Change{Kind: api.Write_LEASE_CLOSE}})
	h.Restart()
	if !h.Await(func() bool { return h.records() == 0 }) || h.holds("a") {
		t.Fatalf("%d leases are left, or the key is", h.records())
	}
}

func TestMoreLeasesThanCanBeRevokedAtOnceExpireTogether(t *testing.T) {
	h := leaseHost{host.NewEtcd(t)}
	const count, ttl = 5000, 10 * time.Second
	for id := meta.LeaseID(1); id <= count; id++ {
		key := fmt.Sprint(id)
		h.run(&router.GrantLeaseOp{ID: id, TTL: ttl})
		h.putLeased(id, key)
	}
	granted, before := h.Now.Elapsed, h.lastRevision()
	h.Await(func() bool { return h.lastRevision() == before+count })
	if took := h.Now.Elapsed - granted; took > ttl+2*time.Second || h.records() != 0 {
		t.Fatalf("after %v there have been %d revocations, and %d leases are left", took, h.lastRevision()-before, h.records())
	}
}
