package meta

import (
	"math"
	"testing"
	"time"
)

func TestEveryLeaseHasAKeyOfItsOwn(t *testing.T) {
	for _, id := range []LeaseID{1, -1, math.MaxInt64, math.MinInt64} {
		if key := id.Key(); LeaseAt([]byte(key)) != id || !LeaseKeys().Contains(key) {
			t.Errorf("lease %d has the key %q, which is that of %d", id, key, LeaseAt([]byte(key)))
		}
	}
}

func TestWhatALeaseHasLeftIsBetweenNothingAndItsTimeToLive(t *testing.T) {
	const granted Time = 1_800_000_000_000_000
	for _, c := range []struct{ ttl, passed, want time.Duration }{
		{time.Minute, time.Second, 59 * time.Second},
		{time.Minute, time.Hour, 0},
		{time.Minute, -time.Hour, time.Minute},
		{MaxLeaseTTL, time.Second, MaxLeaseTTL - time.Second},
	} {
		lease := Lease{TTL: c.ttl, Expires: granted.Add(min(c.ttl, MaxTTL))}
		if got := lease.Remaining(granted.Add(c.passed)); got != c.want {
			t.Errorf("a lease of %v has %v left after %v, want %v", c.ttl, got, c.passed, c.want)
		}
	}
}
