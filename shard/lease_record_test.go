package shard

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

const someLease meta.LeaseID = 7

// leaseRig has a system shard, with the record of someLease.
type leaseRig struct{ *rig }

func newLeaseRig(t *testing.T, keys ...string) leaseRig {
	r := leaseRig{newRig(t)}
	r.shards = []*Machine{Open(r.store, replica, Founding(meta.SystemShard, []meta.NodeID{1}).Proto())}
	r.expect(r.grant(), api.Outcome_OK)
	for _, key := range keys {
		r.expect(r.enrol(meta.Only(key)), api.Outcome_OK)
	}
	return r
}

func (r leaseRig) write(kind api.Write_Kind, value meta.Lease) *api.Write {
	return r.number(&api.Write{Kind: kind, Key: []byte(someLease.Key()), Value: value.Value()})
}

func (r leaseRig) grant() *api.Write {
	return r.write(api.Write_LEASE_GRANT, meta.Lease{TTL: time.Second})
}

func (r leaseRig) enrol(keys meta.Range) *api.Write {
	return r.write(api.Write_LEASE_ENROL, meta.Lease{Ranges: []meta.Range{keys}})
}

func (r leaseRig) renew() *api.Write { return r.write(api.Write_RENEW, meta.Lease{}) }

func (r leaseRig) closeLease() *api.Write { return r.write(api.Write_LEASE_CLOSE, meta.Lease{}) }

// record is zero if there is none.
func (r leaseRig) record() meta.Lease {
	r.Helper()
	got := r.get(someLease.Key())
	if got.Outcome != api.Outcome_OK {
		return meta.Lease{}
	}
	lease, err := meta.ParseLease(someLease, got.Value, meta.Revision(got.Revision), meta.Time(got.Expires))
	if err != nil {
		r.Fatal(err)
	}
	return lease
}

// expire applies a sweep's removal, and returns the leases that it leaves for the leader to revoke.
func (r leaseRig) expire(removal *api.Write) []meta.Lease {
	command := &wire.Command{Revision: int64(r.now + 1), Stamp: r.stamp(), Writes: Logged([]*api.Writes{{Writes: []*api.Write{removal}}})}
	r.now++
	return apply(r.shards[0], command).ExpiredLeases
}

func TestAClosedLeaseTakesNoEnrolmentRenewalOrGrant(t *testing.T) {
	r := newLeaseRig(t, "a")
	r.expect(r.grant(), api.Outcome_CONDITION_FAILED)
	checked := r.expect(r.enrol(meta.Only("a")), api.Outcome_OK).revision
	r.expect(r.closeLease(), api.Outcome_OK)
	closed := r.record()
	if closed.Closed == 0 || closed.Revision <= checked {
		t.Fatalf("after an enrolment at %d, the closed record is %+v", checked, closed)
	}
	for _, write := range []*api.Write{r.enrol(meta.Only("a")), r.enrol(meta.Only("b")), r.renew(), r.grant(), r.closeLease()} {
		r.expect(write, api.Outcome_LEASE_CLOSED)
	}
	if after := r.record(); after.Revision != closed.Revision || after.Expires != closed.Expires {
		t.Fatalf("the record has changed from %+v to %+v", closed, after)
	}
	r.expect(onlyAt(closed.Revision, r.remove(someLease.Key())), api.Outcome_OK)
	for _, write := range []*api.Write{r.enrol(meta.Only("a")), r.renew(), r.closeLease()} {
		r.expect(write, api.Outcome_NOT_FOUND)
	}
	r.expect(r.grant(), api.Outcome_OK)
}

func TestLateStepsOfARevocationLeaveTheNextLeaseAlone(t *testing.T) {
	r := newLeaseRig(t, "a")
	r.expect(r.closeLease(), api.Outcome_OK)
	first := r.record().Revision
	r.expect(onlyAt(first, r.closeLease()), api.Outcome_OK)
	second := r.record().Revision
	r.expect(onlyAt(first, r.remove(someLease.Key())), api.Outcome_CONDITION_FAILED)
	r.expect(onlyAt(second, r.remove(someLease.Key())), api.Outcome_OK)

	r.expect(r.grant(), api.Outcome_OK)
	r.expect(onlyAt(second, r.closeLease()), api.Outcome_CONDITION_FAILED)
	r.expect(onlyAt(second, r.remove(someLease.Key())), api.Outcome_CONDITION_FAILED)
	r.expect(r.renew(), api.Outcome_OK)
}

func TestALeaseThatWasNeverEnrolledGoesAtOnce(t *testing.T) {
	r := newLeaseRig(t)
	r.expect(r.closeLease(), api.Outcome_OK)
	r.expect(r.grant(), api.Outcome_OK)
	r.now = r.now.Add(time.Second)
	if left := r.expire(r.sweep()); len(left) > 0 || r.record().ID != 0 {
		t.Fatalf("the expiry left %+v to revoke, and the record %+v", left, r.record())
	}
}

func TestAnExpiredLeaseIsGivenToTheLeaderUntilItsRecordIsDeleted(t *testing.T) {
	r := newLeaseRig(t, "a")
	r.now = r.now.Add(time.Second)
	first := r.expire(r.sweep())
	closed := r.record()
	r.reopen()
	r.now = r.now.Add(revocationRetry)
	again := r.expire(r.sweep())
	for _, left := range [][]meta.Lease{first, again, {r.record()}} {
		if len(left) != 1 || left[0].ID != someLease || left[0].Revision != closed.Revision || left[0].Closed != closed.Closed ||
			closed.Closed == 0 || !slices.Equal(left[0].Ranges, []meta.Range{meta.Only("a")}) {
			t.Fatalf("got %+v, want %+v", left, closed)
		}
	}
	if next := r.record().Expires; next <= meta.Time(r.now) {
		t.Fatalf("at %d the record expires at %d, in the way of all others", r.now, next)
	}
}

func TestOnlyARenewalSavesALeaseFromItsExpiry(t *testing.T) {
	r := newLeaseRig(t, "a")
	r.now = r.now.Add(time.Second)
	stale := r.sweep()
	r.expect(r.renew(), api.Outcome_OK)
	renewed := r.record()
	if left := r.expire(stale); len(left) > 0 || renewed.Expires != meta.Time(r.now-1).Add(time.Second) {
		t.Fatalf("at %d the lease was renewed to %+v, and then %+v expired", r.now, renewed, left)
	}

	r.now = r.now.Add(time.Second / 2)
	r.expect(r.enrol(meta.Only("b")), api.Outcome_OK)
	if enrolled := r.record(); enrolled.Expires != renewed.Expires {
		t.Fatalf("an enrolment moved the expiry from %d to %d", renewed.Expires, enrolled.Expires)
	}
	r.now = r.now.Add(time.Second / 2)
	removal := r.sweep()
	r.expect(r.enrol(meta.Only("c")), api.Outcome_OK)
	if left := r.expire(removal); len(left) != 1 || len(left[0].Ranges) != 3 {
		t.Fatalf("the expiry left %+v to revoke", left)
	}
}

func TestALeasesRecordStaysSmallAndHoldsEveryKey(t *testing.T) {
	for _, padding := range []string{"", strings.Repeat("x", meta.MaxKeyBytes-10)} {
		r := newLeaseRig(t)
		var keys []string
		for i := range 3 * meta.MaxLeaseRanges {
			keys = append(keys, fmt.Sprintf("%c/%d%s", "az"[i%2], i*37%100, padding))
			r.expect(r.enrol(meta.Only(keys[i])), api.Outcome_OK)
		}
		ranges := r.record().Ranges
		if !meta.FitInLease(ranges) || meta.AnyContains(ranges, "m") {
			t.Fatalf("the record has %d ranges: %.20q", len(ranges), ranges)
		}
		for _, key := range keys {
			if !meta.AnyContains(ranges, key) {
				t.Fatalf("the record has lost %.20q", key)
			}
		}
	}
}

func TestWritesToLeasesAreValidated(t *testing.T) {
	key, open := someLease.Key(), meta.Lease{TTL: time.Second}.Value()
	validate := func(shard meta.ShardID, key string, value []byte) error {
		write := &api.Write{Sequence: 1, Kind: api.Write_LEASE_GRANT, Key: []byte(key), Value: value}
		writes := &api.Writes{Session: make([]byte, len(meta.SessionID{})), Writes: []*api.Write{write}}
		return Validate(&api.Request{Shard: uint64(shard), Op: &api.Request_Writes{Writes: writes}}, 0)
	}
	if err := validate(meta.SystemShard, key, open); err != nil {
		t.Fatal(err)
	}
	some := []meta.Range{meta.Only("a")}
	for what, err := range map[string]error{
		"a user's shard":  validate(meta.FirstShard, key, open),
		"another key":     validate(meta.SystemShard, meta.ClusterKey, open),
		"the id 0":        validate(meta.SystemShard, meta.LeaseID(0).Key(), open),
		"no record":       validate(meta.SystemShard, key, []byte{0xff}),
		"no time to live": validate(meta.SystemShard, key, nil),
		"a negative time": validate(meta.SystemShard, key, meta.Lease{TTL: -time.Second}.Value()),
		"a closed record": validate(meta.SystemShard, key, meta.Lease{TTL: time.Second, Ranges: some, Closed: 1}.Value()),
		"an empty start":  validate(meta.SystemShard, key, meta.Lease{TTL: time.Second, Ranges: []meta.Range{{}}}.Value()),
	} {
		if err == nil {
			t.Errorf("a grant with %s is valid", what)
		}
	}
}

func TestAScanGivesTheKeysThatALeaseHadAtItsRevision(t *testing.T) {
	r := newRig(t)
	m := r.shards[0]
	put := func(key string, lease meta.LeaseID) {
		m.state.Revision++
		m.data.Put(store.Version{Key: []byte(key), Revision: m.state.Revision, EtcdFields: meta.EtcdFields{}.After(m.state.Revision, lease)})
	}
	var want []string
	for i := range maxLeaseCandidates + 10 {
		want = append(want, fmt.Sprintf("k%04d", i))
		put(want[i], someLease)
	}
	put("other", someLease+1)
	then := m.state.Revision
	m.data.Flush()
	put("k0001", 0)
	put("other", someLease)
	m.state.Revision++
	m.delete([]byte("k0002"))
	m.data.Flush()
	put("k0003", someLease+1)
	put("later", someLease)

	defer m.ReleaseFiles()
	for _, pageBytes := range []int{100 * rowCost, meta.BatchBytes} {
		var got []string
		for page := (&api.Page{More: true}); page.More; {
			var err error
			request := &api.ScanPage{Start: page.Resume, Revision: int64(then), KeysOnly: true, Lease: int64(someLease)}
			if page, err = m.Scan(request, &Reading{}, pageBytes); err != nil {
				t.Fatal(err)
			}
			for _, row := range page.Rows {
				got = append(got, string(row.Key))
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("in pages of %d bytes there are %d keys, want %d: %v", pageBytes, len(got), len(want), got)
		}
	}
}
