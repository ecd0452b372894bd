package sim

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// plan is what a function given to Update or View does.
type plan struct {
	reads []planned
	// writes is the keys that it changes.
	writes []string
}

// planned is a read of some keys, or without any a scan.
type planned struct {
	keys  []string
	query router.Query
}

func (w *workload) drawPlan() plan {
	some := func() planned { return planned{keys: w.someKeys(3)} }
	scan := func() planned { return planned{query: w.drawQuery()} }
	pair := w.someKeys(2)
	switch first, last := pair[:1], pair[len(pair)-1:]; w.random.IntN(5) {
	case 0: // A transfer.
		return plan{reads: []planned{{keys: last}, {keys: first}}, writes: pair}
	case 1: // Two of these make write skew.
		return plan{reads: []planned{{keys: pair}}, writes: pick(w.world, first, last)}
	case 2: // Any write to the range is a phantom.
		return plan{reads: []planned{scan()}, writes: w.someKeys(2)}
	case 3:
		return plan{writes: w.someKeys(4)}
	default:
		return plan{reads: []planned{pick(w.world, some, scan)(), some(), pick(w.world, some, scan)()}, writes: w.someKeys(4)}
	}
}

// someKeys draws some of the run's keys, in ascending order.
func (w *workload) someKeys(most int) []string {
	keys := make([]string, max(1+w.random.IntN(most), 1+w.random.IntN(most)))
	for i := range keys {
		keys[i] = pick(w.world, w.mix.Keys...)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// reader runs a plan on a snapshot, as package client does.
type reader struct {
	*workload
	client   *client
	plan     plan
	snapshot *router.Snapshot
	began    moment
	rows     []version
	// claim is 0 unless the transaction has queued for a key.
	claim uint64
	done  func()
}

// update runs a plan once, with as many reruns as its snapshot asks for. With a revision it reads the past.
func (w *workload) update(c *client, p plan, past meta.Revision, done func()) {
	r := &reader{workload: w, client: c, plan: p, snapshot: router.NewSnapshot(past)}
	if past == 0 {
		r.began = w.history.moment()
	}
	end := w.begin(&task{fmt.Sprintf("%s's snapshot for %+v", c.name, p)})
	r.done = func() {
		r.snapshot.Close()
		end()
		done()
	}
	switch {
	case len(p.writes) == 0:
		r.snapshot.SetReadOnly()
		r.proceed(0)
	case w.chance(0.2):
		r.awaitClaim()
	default:
		r.proceed(0)
	}
}

// awaitClaim queues behind other writers of a key. It goes on whether or not the claim is granted, and leaves that to
// the commit to release, or else to lapse.
func (r *reader) awaitClaim() {
	r.claim = uint64(r.history.moment())
	op := &router.ClaimOp{Request: &api.Claim{Key: []byte(r.plan.writes[0]), Id: r.claim, WaitMs: 200, LeaseMs: 200}}
	r.client.submit(&router.Call{Op: op}, r.timeout(), func() {
		if op.Result.GetGranted() {
			r.stats[ClaimsGranted]++
		}
		raise := &router.RaiseOp{Snapshot: r.snapshot, To: meta.Revision(op.Result.GetRevision())}
		r.client.submit(&router.Call{Op: raise}, 0, func() { r.proceed(0) })
	})
}

func (r *reader) proceed(next int) {
	r.after(pick(r.world, 0, 0, r.upTo(20*ms), r.drawPageDelay()), func() {
		switch {
		case next < len(r.plan.reads):
			r.read(r.plan.reads[next], func() { r.proceed(next + 1) })
		case len(r.plan.writes) == 0:
			r.done()
		default:
			t := r.snapshot.Transaction(r.drawBranch(r.plan.writes))
			t.Claim = r.claim
			r.commit(r.client, t, r.snapshot.Revision(), r.done)
		}
	})
}

func (r *reader) read(p planned, next func()) {
	read := &router.ReadOp{Snapshot: r.snapshot, Keys: p.keys}
	call := &router.Call{Op: read}
	if p.keys == nil {
		call.Op = &router.CoverOp{Snapshot: r.snapshot, Range: p.query.Range}
	}
	r.stats[Calls]++
	asked := r.snapshot.Revision()
	r.client.submit(call, r.timeout(), func() {
		if call.Err != nil {
			r.fail(call.Err, cmp.Or(asked, r.snapshot.Revision()))
			return
		}
		for i, result := range read.Results {
			r.rows = append(r.rows, rowOf(p.keys[i], result.Value, result.Revision, result.Expires))
		}
		r.history.views = append(r.history.views, &viewRecord{
			client: r.client.name, began: r.began, ended: r.history.moments, at: r.now, revision: r.snapshot.Revision(), rows: slices.Clip(r.rows),
		})
		if p.keys == nil && !p.query.Range.Empty() {
			r.scanCovered(p.query, next)
		} else {
			next()
		}
	})
}

func (r *reader) scanCovered(query router.Query, next func()) {
	query.Revision = r.snapshot.Revision()
	record := &scanRecord{client: r.client.name, query: query, began: r.began, at: r.now}
	r.runScan(r.client, record, r.drawPageDelay, func(err error) {
		if err != nil {
			r.done()
			return
		}
		r.snapshot.Scanned(coveredBy(record))
		next()
	})
}

// fail takes the error of a read that was asked at a revision. Another shard may have raised the snapshot meanwhile.
func (r *reader) fail(err error, asked meta.Revision) {
	switch {
	case errors.Is(err, router.ErrStale):
		r.stats[Reruns]++
		r.snapshot.Rerun()
		r.rows = nil
		r.proceed(0)
	case errors.Is(err, errCancelled), errors.Is(err, router.ErrCompacted) && asked != 0 && r.pins.outlived(asked):
		r.done()
	default:
		failf("%s failed to read at %d: %v", r.client.name, asked, err)
	}
}

// drawConditional gives a transaction with an If, a Then and an Else.
func (w *workload) drawConditional() *api.Transaction {
	t := &api.Transaction{Then: w.drawBranch(w.someKeys(4))}
	if w.chance(0.7) {
		t.Otherwise = w.drawBranch(w.someKeys(3))
	}
	for _, key := range w.someKeys(2) {
		c := &api.Condition{Key: []byte(key), Is: api.Condition_Comparison(w.random.IntN(4))}
		if known := w.revisions[key]; len(known) > 0 && w.chance(0.5) {
			c.Revision = new(pick(w.world, 0, known[len(known)-1]))
		} else {
			c.Value = []byte(pick(w.world, "", "5", "v2", w.versions.asOf(key, meta.Newest-1).value))
		}
		t.Conditions = append(t.Conditions, c)
	}
	return t
}

// drawWide gives a transaction that writes in many shards. It also holds enough unused keys to wait for its turn, in its
// client and at its coordinator.
func (w *workload) drawWide() *api.Transaction {
	keys := w.someKeys(len(w.mix.Keys))
	t := &api.Transaction{Then: w.drawBranch(keys)}
	for i := range pick(w.world, 70, 300) {
		t.Then = append(t.Then, &api.Write{Kind: api.Write_HOLD, Key: fmt.Appendf(nil, "%s/%d", pick(w.world, keys...), i)})
	}
	meta.SortTransaction(t)
	return t
}

// drawBranch ends one key's operations with a value or a delta that no other write has, so the stored versions show
// whether the branch ran.
func (w *workload) drawBranch(keys []string) (ops []*api.Write) {
	unique := pick(w.world, keys...)
	for _, key := range keys {
		op := func(kind api.Write_Kind, delta int64) *api.Write {
			return &api.Write{Kind: kind, Key: []byte(key), Delta: delta}
		}
		switch draw := w.random.IntN(40); {
		case draw == 0:
			ops = append(ops, op(api.Write_ADD, math.MaxInt64), op(api.Write_ADD, math.MaxInt64))
		case draw < 10:
			ops = append(ops, op(pick(w.world, api.Write_HOLD, api.Write_DELETE), 0))
			if key != unique && w.chance(0.7) {
				continue
			}
		}
		for range pick(w.world, 1, 1, 1, 2) {
			change := w.drawStore(w.isCounter(key))
			store := op(change.Kind, change.Delta)
			store.Value = change.Value
			store.Ttl = change.TTL.Microseconds()
			ops = append(ops, store)
		}
	}
	return ops
}

// commit may have a second client send the transaction too, at any time, as a caller without the Go client would.
func (w *workload) commit(c *client, t *api.Transaction, snapshot meta.Revision, done func()) {
	if err := meta.CheckTransaction(t); err != nil {
		failf("%s cannot be sent: %v", describeProto(t), err)
	}
	record := &transactionRecord{Transaction: t, client: c.name, began: w.history.moment(), at: w.now, seen: c.seen, snapshot: snapshot}
	w.history.transactions = append(w.history.transactions, record)
	var id string
	if w.faultChance(w.mix.Twins) {
		id = fmt.Sprint("request ", record.began)
		end := w.begin(&task{"the wait before " + id + " is sent again"})
		w.after(w.upTo(pick(w.world, 5*ms, 2000*ms)), func() {
			w.stats[Twins]++
			w.sendCommit(pick(w.world, w.clients...), record, id, end)
		})
	}
	w.sendCommit(c, record, id, done)
}

func (w *workload) sendCommit(c *client, record *transactionRecord, id string, done func()) {
	change := router.Change{Kind: api.Write_TRANSACT, Transaction: record.Transaction, RequestID: id}
	call, end := &router.Call{Op: &router.WriteOp{Key: string(meta.PrimaryKey(record.Transaction)), Change: change}}, w.beginCall(record)
	record.seen = min(record.seen, c.seen)
	c.submit(call, w.timeout(), func() {
		record.answer(call.Answer(), call.Err, w.history.moment())
		if call.Err == nil && call.Answer().Outcome == api.Outcome_OK {
			for _, op := range record.Then {
				w.learn(string(op.Key), call.Answer().Revision)
			}
		}
		end(call.Err)
		done()
	})
}
