package sim

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/serial"
	"github.com/shardd/shardd/router"
)

// etcdWorkload makes the calls that the front end of etcd's API makes, and keeps their history for package serial.
type etcdWorkload struct {
	*workload
	etcd etcdMix
	// rows has the last row that any caller has read of each key, and header the last header.
	rows   map[string]serial.Row
	header meta.Revision
}

func (w *etcdWorkload) callAtRandom(c *client, onlyReads bool, done func()) {
	switch draw := w.random.IntN(20); {
	case draw < 4 || onlyReads && draw < 10:
		w.get(c, pick(w.world, w.etcd.Keys...), done)
	case draw < 6 || onlyReads && draw < 14:
		w.readRange(c, w.drawKeyRange(), pick(w.world, 0, 0, w.drawRevision()), done)
	case draw < 8 || onlyReads:
		w.readKeys(c, w.someKeys(3), pick(w.world, 0, 0, w.drawRevision()), done)
	case draw == 8 && w.chance(0.3):
		w.compact(c, done)
	case draw == 9 && w.chance(w.etcd.Leased):
		w.inspectLease(c, w.drawLease(), done)
	case w.chance(w.etcd.Leased / 3):
		w.callOnLease(c, pick(w.world, serial.Grant, serial.Renew, serial.Renew, serial.Revoke), w.drawLease(), done)
	default:
		w.write(c, w.drawTxn(), done)
	}
}

// drawRevision is at or near the last header, on either side.
func (w *etcdWorkload) drawRevision() meta.Revision {
	return max(w.header+pick[meta.Revision](w.world, -9, -2, -1, 0, 0, 1, 2), 1)
}

func (w *etcdWorkload) drawKeyRange() meta.Range {
	keys := w.drawRange()
	keys.Start = cmp.Or(keys.Start, "\x00")
	if keys.Empty() {
		keys.End = ""
	}
	return keys
}

// ask makes one call of the router.
func (w *etcdWorkload) ask(c *client, op router.Op, what string, then func(error)) {
	call := &router.Call{Op: op}
	asked := &order{client: c, text: what, call: call}
	end, began := w.beginCall(asked), w.now
	c.submit(call, w.timeout(), func() {
		if errors.Is(call.Err, router.ErrUnknownOutcome) {
			w.stats[UnknownOutcomes]++
		}
		switch _, reads := op.(*router.ReadOp); {
		case reads && errors.Is(call.Err, router.ErrFuture), errors.Is(call.Err, router.ErrCompacted):
			end(nil) // The caller judges those.
		case errors.Is(call.Err, router.ErrUnavailable) && w.retention < time.Minute && w.now-began > w.retention/2:
			end(nil) // A step of a call on a lease has outlived its dedup record.
		default:
			end(call.Err)
		}
		then(call.Err)
	})
}

// record begins a transaction's entry in the history.
func (w *etcdWorkload) record(c *client, txn serial.Txn) func(serial.Answer, error) {
	end := w.history.etcd.Txn(c.name, txn)
	return func(answer serial.Answer, err error) {
		if errors.Is(err, router.ErrFuture) {
			answer, err = serial.Answer{Refusal: serial.Future}, nil
		}
		end(answer, err)
		if err != nil {
			return
		}
		w.header = cmp.Or(answer.Header, w.header)
		for _, page := range answer.Pages {
			for _, row := range page.Rows {
				w.rows[row.Key] = row
				w.learn(row.Key, int64(row.Revision))
			}
		}
	}
}

// versioned is a message that tells of a version of a key.
type versioned interface {
	GetValue() []byte
	GetRevision() int64
	GetCreateRevision() int64
	GetVersion() int64
	GetLease() int64
}

func etcdRow(key string, v versioned) serial.Row {
	return serial.Row{Key: key, Value: string(v.GetValue()), Revision: meta.Revision(v.GetRevision()), EtcdFields: meta.EtcdFields{
		Created: meta.Revision(v.GetCreateRevision()), Puts: v.GetVersion(), Lease: meta.LeaseID(v.GetLease()),
	}}
}

func pageOf(key string, result *api.Result) (page serial.Page) {
	if result.GetOutcome() == api.Outcome_OK {
		page.Rows = append(page.Rows, etcdRow(key, result))
	}
	return page
}

func (w *etcdWorkload) get(c *client, key string, done func()) {
	op, end := &router.GetOp{Key: key}, w.record(c, serial.Txn{Then: []serial.Op{{Kind: serial.Read, Keys: meta.Only(key)}}})
	w.ask(c, op, fmt.Sprintf("GET %q", key), func(err error) {
		end(serial.Answer{Header: meta.Revision(op.Result.GetAsOf()), Pages: []serial.Page{pageOf(key, op.Result)}}, err)
		done()
	})
}

// headerOf is the header of a read that has named a revision or, with 0, has been given one.
func headerOf(named, given meta.Revision) meta.Revision {
	if named != 0 {
		return 0
	}
	return given
}

// readKeys reads some keys at a revision, or with 0 now.
func (w *etcdWorkload) readKeys(c *client, keys []string, at meta.Revision, done func()) {
	txn := serial.Txn{At: at}
	for _, key := range keys {
		txn.Then = append(txn.Then, serial.Op{Kind: serial.Read, Keys: meta.Only(key)})
	}
	w.unlessCompacted(c, txn, done, func(end func(serial.Answer, error)) {
		op := &router.ReadOp{Snapshot: router.NewSnapshot(at), Keys: keys}
		op.Snapshot.SetReadOnly()
		w.ask(c, op, fmt.Sprintf("READ %q at %d", keys, at), func(err error) {
			answer := serial.Answer{Header: headerOf(at, op.Snapshot.Revision())}
			if errors.Is(err, router.ErrCompacted) && !w.pins.outlived(op.Snapshot.Revision()) {
				failf("%s failed to read at %d: %v", c.name, op.Snapshot.Revision(), err)
			}
			for i, result := range op.Results {
				answer.Pages = append(answer.Pages, pageOf(keys[i], result))
			}
			op.Snapshot.Close()
			end(answer, err)
			done()
		})
	})
}

// readRange reads a range at a revision, or with 0 now.
func (w *etcdWorkload) readRange(c *client, keys meta.Range, at meta.Revision, done func()) {
	query := router.Query{Range: keys, Limit: pick[int64](w.world, 0, 0, 1, 3), Revision: at}
	txn := serial.Txn{At: at, Then: []serial.Op{{Kind: serial.Read, Keys: keys, Limit: query.Limit}}}
	w.unlessCompacted(c, txn, done, func(end func(serial.Answer, error)) {
		scan := &scanRecord{client: c.name, query: query, at: w.now}
		w.runScan(c, scan, w.drawPageDelay, func(err error) {
			var page serial.Page
			for _, row := range scan.rows {
				page.Rows = append(page.Rows, etcdRow(string(row.Key), row))
			}
			end(serial.Answer{Header: headerOf(at, scan.revision), Pages: []serial.Page{page}}, err)
			done()
		})
	})
}

// unlessCompacted records a read, and has it made unless it is of a revision that a compaction has passed.
func (w *etcdWorkload) unlessCompacted(c *client, txn serial.Txn, done func(), read func(end func(serial.Answer, error))) {
	end := w.record(c, txn)
	if txn.At == 0 {
		read(end)
		return
	}
	w.readCompacted(c, func(compacted meta.Revision, _ *api.Result, err error) {
		if err == nil && txn.At >= compacted {
			read(end)
		} else {
			end(serial.Answer{Refusal: serial.Compacted}, err)
			done()
		}
	})
}

// readCompacted reads the revision of the last compaction, and with it a header.
func (w *etcdWorkload) readCompacted(c *client, then func(meta.Revision, *api.Result, error)) {
	op, end := &router.GetOp{System: true, Key: meta.CompactedKey}, w.record(c, serial.Txn{})
	w.ask(c, op, "GET the compacted revision", func(err error) {
		end(serial.Answer{Header: meta.Revision(op.Result.GetAsOf())}, err)
		compacted, _ := strconv.ParseInt(string(op.Result.GetValue()), 10, 64) // It is 0 before the first.
		then(meta.Revision(compacted), op.Result, err)
	})
}

func (w *etcdWorkload) compact(c *client, done func()) {
	w.readCompacted(c, func(compacted meta.Revision, record *api.Result, err error) {
		revision := min(w.drawRevision(), meta.Revision(record.GetAsOf()))
		if err != nil || revision <= compacted {
			done()
			return
		}
		w.pins.compacted = max(w.pins.compacted, revision)
		change := router.Change{Value: fmt.Append(nil, revision), IfRevision: &record.Revision}
		op, end := &router.WriteOp{System: true, Key: meta.CompactedKey, Change: change}, w.history.etcd.Compact(c.name, revision)
		w.ask(c, op, fmt.Sprint("COMPACT ", revision), func(err error) {
			if err == nil && op.Result.Outcome != api.Outcome_OK {
				err = errors.New("another compaction came first")
			}
			end(err)
			done()
		})
	})
}

func etcdNews(news router.News, options router.WatchOptions) serial.News {
	told := serial.News{Revision: news.Revision}
	for _, e := range news.Events {
		event := serial.Event{Row: serial.Row{Key: e.Key, Value: string(e.Value), Revision: news.Revision, EtcdFields: e.EtcdFields}}
		if options.Previous {
			event.Previous = new(etcdRow(e.Key, e.Previous))
		}
		told.Events = append(told.Events, event)
	}
	return told
}
