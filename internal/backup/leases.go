package backup

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// A backup lists the leases just after it has pinned its snapshot. A lease's record outlasts its keys, so if a key of the
// snapshot names a lease that is not listed, that lease has ended in between. It is restored as one that is about to end.

const (
	// endedTTL is the time to live of such a lease.
	endedTTL = 2 * time.Second
	// A call that restores leases names at most so many, whose ranges have about so many bytes.
	leasesPerCall = 1024
	spanBytes     = 1 << 20
)

func listLeases(ctx context.Context, admin *kv.Admin, t *tracker) (leases []Lease, err error) {
	listed, err := admin.ListLeases(ctx, t.step)
	for _, l := range listed {
		leases = append(leases, Lease{ID: meta.LeaseID(l.Id), TTL: time.Duration(l.Ttl) * time.Microsecond, Expires: meta.Time(l.Expires)})
	}
	return leases, err
}

// leaseSet is the leases of a backup that is being restored. Any number of goroutines may give it rows.
type leaseSet struct {
	listed map[meta.LeaseID]Lease
	// detached counts the keys that have got a time to live in place of their lease.
	detached atomic.Int64

	mu sync.Mutex
	// ranges hold all the keys of each lease so far. They are taken from the keys, so that none can be left out.
	ranges map[meta.LeaseID][]meta.Range
}

func newLeaseSet(listed []Lease) *leaseSet {
	s := &leaseSet{listed: make(map[meta.LeaseID]Lease, len(listed)), ranges: make(map[meta.LeaseID][]meta.Range, len(listed))}
	for _, l := range listed {
		s.listed[l.ID], s.ranges[l.ID] = l, nil
	}
	return s
}

func (s *leaseSet) find(id meta.LeaseID) Lease {
	if l, found := s.listed[id]; found {
		return l
	}
	return Lease{ID: id, TTL: endedTTL, Expires: 1}
}

// plain gives a row without what only an etcd cluster keeps. A key with a lease expires when that would have.
func (s *leaseSet) plain(row meta.Row) meta.Row {
	if row.Lease != 0 {
		s.detached.Add(1)
		if l := s.find(row.Lease); row.Expires == 0 || l.Expires < row.Expires {
			row.Expires, row.TTL = l.Expires, min(l.TTL, meta.MaxTTL)
		}
	}
	row.Revision, row.EtcdFields = 0, meta.EtcdFields{}
	return row
}

// enrol adds the keys of some rows to the ranges of their leases.
func (s *leaseSet) enrol(rows meta.Rows) {
	type ends struct{ first, last []byte }
	found := map[meta.LeaseID]ends{}
	for row := range rows.All() {
		if e, met := found[row.Lease]; met {
			found[row.Lease] = ends{e.first, row.Key}
		} else if row.Lease != 0 {
			found[row.Lease] = ends{row.Key, row.Key}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, e := range found {
		s.ranges[id] = meta.LeaseRanges(append(s.ranges[id], meta.Only(string(e.first)).Hull(meta.Only(string(e.last)))))
	}
}

// grant has the cluster grant all the leases, each with its whole time to live, for a run of a restore.
func (s *leaseSet) grant(ctx context.Context, admin *kv.Admin, run string, t *tracker) error {
	for ids := slices.Sorted(maps.Keys(s.ranges)); len(ids) > 0; {
		request := &api.RestoreLeasesRequest{Run: run}
		for size := 0; len(ids) > 0 && len(request.Grant) < leasesPerCall && size < spanBytes; ids = ids[1:] {
			lease := &api.Lease{Id: int64(ids[0]), Ttl: s.find(ids[0]).TTL.Microseconds(), Spans: meta.Spans(s.ranges[ids[0]])}
			request.Grant = append(request.Grant, lease)
			size += lease.SizeVT()
		}
		if err := changeLeases(ctx, admin, request, t); err != nil {
			return err
		}
	}
	return nil
}

func changeLeases(ctx context.Context, admin *kv.Admin, request *api.RestoreLeasesRequest, t *tracker) error {
	response, err := kv.Order(ctx, admin, kv.Persistent, api.AdminClient.RestoreLeases, request)
	if response.GetSuperseded() {
		return kv.ErrSuperseded
	}
	t.step()
	return kv.Prefixed("restore the leases", err)
}

// revokeLeases ends the leases that an etcd cluster has before it is restored. Their holders then learn that their keys are
// gone, and no lease can expire while its keys are being stored.
func (r *restore) revokeLeases(ctx context.Context) error {
	if !r.etcd {
		return nil
	}
	present, err := r.conn.Admin.ListLeases(ctx, r.tracker.step)
	if err != nil || len(present) == 0 {
		return err
	}
	for some := range slices.Chunk(present, leasesPerCall) {
		request := &api.RestoreLeasesRequest{Run: r.mark.Run}
		for _, l := range some {
			request.Revoke = append(request.Revoke, l.Id)
		}
		if err := changeLeases(ctx, r.conn.Admin, request, r.tracker); err != nil {
			return err
		}
	}
	return r.seal(ctx) // The keys that this has deleted can keep their revisions only if the history begins later.
}

// grantLeases grants the backup's leases, once all their keys are stored.
func (r *restore) grantLeases(ctx context.Context) error {
	if !r.keepsEtcdFields() {
		return nil
	}
	return r.leases.grant(ctx, r.conn.Admin, r.mark.Run, r.tracker)
}

func (r *restore) noteLeasedKeys() {
	if count := r.leases.detached.Load(); count > 0 {
		r.note("%s %s a lease, and got its time to live instead", humanize.Comma(count), english.PluralWord(int(count), "key had", "keys had"))
	}
}

// adoptLeasedKeys follows the abandonment of a restore, which may have stored keys and not yet their leases. Those keys would
// never expire, so it grants each missing lease as one that is about to end.
func adoptLeasedKeys(ctx context.Context, conn *kv.Conn, run string, t *tracker) error {
	at, release, err := conn.Pin(ctx, meta.Range{})
	if err != nil {
		return err
	}
	defer release()
	named := newLeaseSet(nil)
	err = conn.Bulk.Dump(ctx, meta.Range{}, at, func(rows meta.Rows) error {
		named.enrol(rows)
		t.step()
		return nil
	})
	if err != nil {
		return err
	}
	return named.grant(ctx, conn.Admin, run, t)
}
