package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/serial"
	"github.com/shardd/shardd/router"
)

// drawTxn gives a lone put or delete, a compare-and-swap, or a transaction over any keys. Many of them change nothing.
func (w *etcdWorkload) drawTxn() (txn serial.Txn) {
	var lease meta.LeaseID
	if w.chance(w.etcd.Leased) {
		lease = w.drawLease()
	}
	switch one, draw := w.someKeys(1), w.random.IntN(10); {
	case draw < 3:
		return serial.Txn{Then: w.drawOps(one, lease)}
	case draw < 5:
		return serial.Txn{If: []serial.Compare{w.drawCompare(one[0])}, Then: w.drawOps(one, lease)}
	}
	for _, key := range pick(w.world, nil, w.someKeys(2)) {
		txn.If = append(txn.If, w.drawCompare(key))
	}
	if len(txn.If) > 0 && w.chance(0.5) {
		txn.Else = w.drawOps(w.someKeys(3), lease)
	}
	txn.Then = w.drawOps(w.someKeys(4), lease)
	if w.chance(w.etcd.RangeDeletions) {
		txn.Then = w.withRangeDeletions(pick(w.world, nil, txn.Then))
	}
	return txn
}

// drawOps gives each key one operation, in any order.
func (w *etcdWorkload) drawOps(keys []string, lease meta.LeaseID) (ops []serial.Op) {
	for _, i := range w.random.Perm(len(keys)) {
		op := serial.Op{Kind: serial.Delete, Keys: meta.Only(keys[i])}
		if w.chance(0.7) {
			op.Kind, op.Value, op.Lease = serial.Put, string(w.uniqueValue()), pick(w.world, lease, lease, lease, 0)
		}
		ops = append(ops, op)
	}
	return ops
}

// withRangeDeletions adds some after the operations, and takes out the puts that would lie in them.
func (w *etcdWorkload) withRangeDeletions(ops []serial.Op) []serial.Op {
	for _, keys := range meta.Union([]meta.Range{w.drawKeyRange(), w.drawKeyRange()}[:pick(w.world, 1, 2)]) {
		ops = slices.DeleteFunc(ops, func(op serial.Op) bool { return op.Kind == serial.Put && keys.Contains(op.Keys.Start) })
		ops = append(ops, serial.Op{Kind: serial.Delete, Keys: keys})
	}
	return ops
}

// drawCompare tests a key against what was last read of it, or against its absence.
func (w *etcdWorkload) drawCompare(key string) serial.Compare {
	row := pick(w.world, w.rows[key], w.rows[key], serial.Row{})
	field := pick(w.world, serial.Value, serial.Modified, serial.Created, serial.Version, serial.Lease)
	c := serial.Compare{Key: key, Field: field, Is: pick(w.world, 0, api.Condition_Comparison(w.random.IntN(4))), Value: row.Value, Number: row.Number(field)}
	if field == serial.Value && c.Is == api.Condition_NOT_EQUAL {
		c.Is = api.Condition_EQUAL // Of an absent key that holds here, and not in etcd's API.
	}
	return c
}

func conditionOf(c serial.Compare) *api.Condition {
	condition := &api.Condition{Key: []byte(c.Key), Is: c.Is}
	switch c.Field {
	case serial.Value:
		condition.Value = append([]byte{}, c.Value...)
	case serial.Modified:
		condition.Revision = &c.Number
	case serial.Created:
		condition.CreateRevision = &c.Number
	case serial.Version:
		condition.Version = &c.Number
	case serial.Lease:
		condition.Lease = &c.Number
	}
	return condition
}

// transactionOf translates a transaction that has no reads. Its puts have yet to be enrolled in their leases.
func transactionOf(txn serial.Txn) *api.Transaction {
	t := &api.Transaction{}
	writesOf := func(ops []serial.Op) (writes []*api.Write) {
		for place, op := range ops {
			write := &api.Write{Kind: api.Write_DELETE, Key: []byte(op.Keys.Start), Place: uint32(place)}
			if op.Kind == serial.Put {
				write.Kind, write.Value, write.Lease = api.Write_PUT, []byte(op.Value), int64(op.Lease)
			}
			if op.Keys == meta.Only(op.Keys.Start) {
				writes = append(writes, write)
			} else {
				t.RangeDeletions = append(t.RangeDeletions, &api.RangeDeletion{Span: op.Keys.Proto(), Place: write.Place})
			}
		}
		return writes
	}
	for _, c := range txn.If {
		t.Conditions = append(t.Conditions, conditionOf(c))
	}
	t.Then, t.Otherwise = writesOf(txn.Then), writesOf(txn.Else)
	meta.SortTransaction(t)
	return t
}

// writeOf sends a lone put as a write of its own, and anything else as a transaction.
func writeOf(t *api.Transaction) *router.WriteOp {
	if meta.Operations(t) > 1 || len(t.Then) != 1 || len(t.RangeDeletions) > 0 || t.Then[0].Kind != api.Write_PUT {
		return &router.WriteOp{Key: string(meta.PrimaryKey(t)), Change: router.Change{Kind: api.Write_TRANSACT, Transaction: t}}
	}
	put := t.Then[0]
	return &router.WriteOp{Key: string(put.Key), Change: router.Change{
		Value: put.Value, Lease: meta.LeaseID(put.Lease), LeaseChecked: meta.Revision(put.LeaseChecked),
	}}
}

// write makes a transaction, and may then read its keys as it found them, as the front end does for prev_kv.
func (w *etcdWorkload) write(c *client, txn serial.Txn, done func()) {
	end := w.record(c, txn)
	w.enrolAndSend(c, txn, func(result *api.Result, err error) {
		if result == nil {
			end(serial.Answer{Refusal: serial.NoLease}, err)
			if ids := txn.Leases(); err == nil && w.chance(0.7) {
				w.callOnLease(c, serial.Grant, ids[0], done)
			} else {
				done()
			}
			return
		}
		answer := serial.Answer{Header: meta.Revision(result.Revision), Numbered: !result.Unnumbered, Failed: result.Outcome != api.Outcome_OK}
		if !answer.Failed {
			answer.Deleted = result.Deletions
		}
		end(answer, nil)
		if w.chance(w.etcd.ReadBack) {
			w.readRange(c, pick(w.world, txn.Then...).Keys, meta.RevisionBefore(result), done)
		} else {
			done()
		}
	})
}

// enrolAndSend gives neither a result nor an error if a lease is not there.
func (w *etcdWorkload) enrolAndSend(c *client, txn serial.Txn, done func(*api.Result, error)) {
	t := transactionOf(txn)
	leased := slices.DeleteFunc(slices.Concat(t.Then, t.Otherwise), func(op *api.Write) bool { return op.Lease == 0 })
	w.enrol(c, leased, func(found bool, err error) {
		if !found {
			done(nil, err)
			return
		}
		if err := meta.CheckTransaction(t); err != nil {
			failf("%s cannot be sent: %v", describeProto(t), err)
		}
		op := writeOf(t)
		w.ask(c, op, fmt.Sprintf("%+v", txn), func(err error) {
			switch outcome := op.Result.GetOutcome(); {
			case err != nil:
				done(nil, err)
			case outcome == api.Outcome_LEASE_UNCHECKED:
				w.stats[PutsFenced]++
				c.dispatcher.ForgetLease(meta.LeaseID(leased[0].Lease))
				w.enrolAndSend(c, txn, done)
			case outcome == api.Outcome_OK || outcome == api.Outcome_CONDITION_FAILED:
				done(op.Result, nil)
			default:
				failf("%+v ended as %v", txn, outcome)
			}
		})
	})
}

// enrol readies some puts for their leases. Now and then it dawdles, so that a lease ends or comes back before its put is sent.
func (w *etcdWorkload) enrol(c *client, puts []*api.Write, then func(found bool, err error)) {
	if len(puts) == 0 {
		then(true, nil)
		return
	}
	op := &router.EnrolLeaseOp{ID: meta.LeaseID(puts[0].Lease), Key: string(puts[0].Key)}
	w.ask(c, op, fmt.Sprintf("ENROL %q in lease %d", op.Key, op.ID), func(err error) {
		if puts[0].LeaseChecked = int64(op.Checked); err != nil || op.Checked == 0 {
			then(false, err)
			return
		}
		end := w.begin(&task{"the wait after an enrolment"})
		w.after(pick(w.world, 0, 0, 0, w.upTo(500*ms)), func() {
			end()
			w.enrol(c, puts[1:], then)
		})
	})
}

func (w *etcdWorkload) drawLease() meta.LeaseID {
	return meta.LeaseID(1 + w.random.IntN(len(w.etcd.Leases)))
}

func (w *etcdWorkload) callOnLease(c *client, kind serial.LeaseKind, id meta.LeaseID, done func()) {
	asked := serial.LeaseOp{Kind: kind, ID: id, TTL: w.etcd.ttlOf(id)}
	grant, renew, revoke := &router.GrantLeaseOp{ID: id, TTL: asked.TTL}, &router.RenewLeaseOp{ID: id}, &router.RevokeLeaseOp{ID: id}
	end := w.history.etcd.Lease(c.name, asked)
	w.ask(c, map[serial.LeaseKind]router.Op{serial.Grant: grant, serial.Renew: renew, serial.Revoke: revoke}[kind], fmt.Sprint(asked), func(err error) {
		if cmp.Or(renew.TTL, asked.TTL) != asked.TTL {
			failf("%v gave a time to live of %v", asked, renew.TTL)
		}
		end(grant.Exists || renew.TTL != 0 || revoke.Found, err)
		done()
	})
}

func (w *etcdWorkload) inspectLease(c *client, id meta.LeaseID, done func()) {
	op, end := &router.InspectLeaseOp{ID: id, WithKeys: true}, w.history.etcd.Inspect(c.name, id)
	w.ask(c, op, fmt.Sprint("INSPECT lease ", id), func(err error) {
		if errors.Is(err, router.ErrCompacted) && !w.pins.outlived(1) {
			failf("%s failed to list the keys of lease %d: %v", c.name, id, err)
		}
		end(op.Lease.ID != 0, op.Keys, err)
		done()
	})
}

// useOnceMore looks for every lease, by when all that could expire have, and then reads and writes every key.
func (w *etcdWorkload) useOnceMore(c *client) {
	var steps []func(done func())
	for i := range w.etcd.Leases {
		steps = append(steps, func(done func()) {
			w.callOnLease(c, pick(w.world, serial.Renew, serial.Revoke), meta.LeaseID(i+1), done)
		})
	}
	for _, key := range w.etcd.Keys {
		steps = append(steps, func(done func()) {
			w.get(c, key, func() { w.write(c, serial.Txn{Then: w.drawOps([]string{key}, 0)}, done) })
		})
	}
	inTurn(steps)
}

func inTurn(steps []func(done func())) {
	if len(steps) > 0 {
		steps[0](func() { inTurn(steps[1:]) })
	}
}
