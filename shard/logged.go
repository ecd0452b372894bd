package shard

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// Logged translates validated requests into the form that a log entry holds. The result shares their keys and values.
// The number of allocations does not depend on the number of writes.
func Logged(batches []*api.Writes) []*wire.Writes {
	writes, transactions := 0, 0
	for _, batch := range batches {
		writes += len(batch.Writes)
		for _, write := range batch.Writes {
			if t := write.Transaction; t != nil {
				writes += len(t.Then) + len(t.Otherwise)
				transactions++
			}
		}
	}
	spare := spareMessages{writes: newMessages[wire.Write](writes), transactions: make([]wire.Transaction, transactions)}
	logged := newMessages[wire.Writes](len(batches))
	for i, batch := range batches {
		*logged[i] = wire.Writes{
			Session: batch.Session, LowestAwaited: batch.LowestAwaited, Fingerprint: batch.Fingerprint,
			Writes: spare.translate(batch.Writes),
		}
	}
	return logged
}

// spareMessages is the blank messages that Logged has yet to fill in.
type spareMessages struct {
	writes       []*wire.Write
	transactions []wire.Transaction
}

// translate fills in a blank message for each write, and for each operation of a transaction.
func (s *spareMessages) translate(requested []*api.Write) []*wire.Write {
	logged := s.writes[:len(requested):len(requested)]
	s.writes = s.writes[len(requested):]
	for i, w := range requested {
		*logged[i] = wire.Write{
			Sequence: w.Sequence, FirstSentUptime: w.FirstSentUptime, FirstSent: w.FirstSent, NoSpace: w.NoSpace, Attempt: w.Attempt,
			Kind: wire.Write_Kind(w.Kind), Key: w.Key, Value: w.Value, Operand: w.Delta, IfRevision: w.IfRevision,
			Ttl: w.Ttl, Expires: w.Expires, Lease: w.Lease, LeaseChecked: w.LeaseChecked, Place: w.Place,
		}
		switch w.Kind {
		case api.Write_LOAD:
			logged[i].Operand = w.Bulk.GetUnlessSealedAfter()
		case api.Write_SEAL:
			if w.Bulk.GetKeepHistory() {
				logged[i].Operand = 1
			}
		case api.Write_HALT, api.Write_ROLL_BACK:
			logged[i].Operand = w.Bulk.GetRollbackTo()
		default:
		}
		if t := w.Transaction; t != nil {
			logged[i].Transaction = &s.transactions[0]
			s.transactions = s.transactions[1:]
			*logged[i].Transaction = wire.Transaction{
				Conditions: t.Conditions, Scanned: t.Scanned, ReadRevision: t.ReadRevision, Optimistic: t.Optimistic,
				Then: s.translate(t.Then), ThenLinks: t.ThenLinks, Otherwise: s.translate(t.Otherwise), OtherwiseLinks: t.OtherwiseLinks,
				RangeDeletions: t.RangeDeletions,
			}
		}
	}
	return logged
}

// newMessages makes blank messages in two allocations, however many there are.
func newMessages[T any](count int) []*T {
	values, messages := make([]T, count), make([]*T, count)
	for i := range messages {
		messages[i] = &values[i]
	}
	return messages
}

// SealedAbove returns the revision that a SEAL's own revision must exceed. It is 0 for any other write, whatever that says,
// since only a seal takes the right to move the cluster's revisions.
func SealedAbove(write *api.Write) meta.Revision {
	if write.Kind != api.Write_SEAL {
		return 0
	}
	return meta.Revision(write.Bulk.GetSealAbove())
}
