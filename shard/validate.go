package shard

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// Validate refuses a request of this size if it is malformed, which keeps out of the log whatever a replica could not
// apply. The Go client sends no such request.
func Validate(request *api.Request, size int) error {
	if size > maxRequestBytes {
		return fmt.Errorf("the request has %d bytes, and the limit is %d; send smaller batches", size, maxRequestBytes)
	}
	switch op := request.Op.(type) {
	case *api.Request_Gets:
		return validateKeys(op.Gets.GetKeys())
	case *api.Request_Writes:
		return cmp.Or(validateWrites(op.Writes), validateLeaseWrites(meta.ShardID(request.Shard), op.Writes.GetWrites()))
	case *api.Request_Coordinate:
		if writes := op.Coordinate.GetWrites().GetWrites(); len(writes) != 1 || writes[0].Kind != api.Write_TRANSACT {
			return errors.New("only a single transaction can be coordinated")
		}
		return validateWrites(op.Coordinate.Writes)
	case *api.Request_Read:
		return validateRead(op.Read)
	case *api.Request_Poll:
		if len(op.Poll.GetSpans()) == 0 || len(op.Poll.Spans) > meta.MaxBatchCalls || op.Poll.After <= 0 {
			return fmt.Errorf("a poll needs a revision, and 1 to %d spans", meta.MaxBatchCalls)
		}
		if len(op.Poll.Resume) > meta.MaxKeyBytes {
			return errors.New("a poll resumes at a key that is too long")
		}
		return meta.CheckSpans(op.Poll.Spans)
	case *api.Request_Scan:
		return validateScan(op.Scan)
	case *api.Request_Split:
		return validateSplit(meta.ShardID(request.Shard), op.Split.GetKeys())
	case *api.Request_Move:
		if from, to := op.Move.GetFromNode(), op.Move.GetToNode(); from == to || from == 0 || to == 0 {
			return errors.New("a move needs two different nodes")
		}
	case *api.Request_Merge:
		if meta.ShardID(request.Shard) == meta.SystemShard {
			return errors.New("the system shard cannot be merged")
		}
		return meta.CheckKey(len(op.Merge.GetKey()))
	case *api.Request_Pin:
		if len(op.Pin.GetStart())+len(op.Pin.GetEnd()) > 4*meta.MaxKeyBytes {
			return errors.New("the bounds of a pin are longer than any key")
		}
		if op.Pin.GetSlot() >= meta.PinSlots {
			return fmt.Errorf("a stream has %d slots for pins", meta.PinSlots)
		}
	case *api.Request_Check:
		if op.Check == nil {
			return errors.New("the check is empty")
		}
	case *api.Request_Claim:
		if op.Claim.GetId() == 0 || len(op.Claim.Key) > meta.MaxBoundBytes || op.Claim.Ticket < 0 {
			return errors.New("a claim needs an id, a key no longer than a range's bound, and no negative ticket")
		}
	case *api.Request_Transfer, *api.Request_Locate, *api.Request_ReadClock:
	default:
		return errors.New("the request names no operation that this version knows")
	}
	return nil
}

// maxRequestBytes is a full batch and a largest transaction, with room for their framing.
const maxRequestBytes = meta.MaxTransactionBytes + 10*meta.BatchBytes

func validateCount(count int) error {
	if count == 0 || count > meta.MaxBatchCalls {
		return fmt.Errorf("the batch has %d items, and may have 1 to %d", count, meta.MaxBatchCalls)
	}
	return nil
}

func validateKeys(keys [][]byte) error {
	for _, key := range keys {
		if err := meta.CheckKey(len(key)); err != nil {
			return err
		}
	}
	return validateCount(len(keys))
}

func validateWrites(batch *api.Writes) error {
	if len(batch.GetSession()) != len(meta.SessionID{}) {
		return fmt.Errorf("a session id has %d bytes", len(meta.SessionID{}))
	}
	if err := wire.CheckWritesKnown(batch); err != nil {
		return fmt.Errorf("the batch has %w, which this version does not know", err)
	}
	for _, write := range batch.Writes {
		if err := validateWrite(write); err != nil {
			return err
		}
	}
	return validateCount(len(batch.Writes))
}

// maxSealed is the highest revision that a seal may name. It leaves room for 100,000 years of revisions above it.
const maxSealed = meta.Newest / 2

var errMalformedStep = errors.New("a step of a transaction lacks some of its fields")

func validateWrite(write *api.Write) error {
	rules := KindOf(write.Kind)
	switch kind, t := write.Kind, write.Transaction; {
	case write.Sequence == 0 || rules.sender != byClient && rules.sender != byNode:
		return errors.New("a write needs a sequence number and a kind that this version knows")
	case (t != nil) != rules.hasTransaction, (write.Attempt != nil) != rules.hasAttempt:
		return errors.New("a write has fields that do not go with its kind")
	case kind == api.Write_SEAL && SealedAbove(write) > maxSealed:
		return fmt.Errorf("no cluster can have given out the revision %d", SealedAbove(write))
	case (kind == api.Write_HALT || kind == api.Write_ROLL_BACK) && write.Bulk.GetRollbackTo() <= 0:
		return errors.New("a rollback needs a revision above zero")
	case kind == api.Write_LOAD:
		return validateLoad(write)
	case kind == api.Write_TRANSACT && !bytes.Equal(write.Key, meta.PrimaryKey(t)):
		return errors.New("a transaction's key must be its primary key")
	case t != nil:
		if err := meta.CheckTransaction(t); err != nil {
			return err
		}
	}
	if write.Attempt == nil {
		return meta.CheckWrite(write)
	}
	return validateAttempt(write.Kind, write.Attempt)
}

func validateLoad(write *api.Write) error {
	rows := meta.Rows(write.Value)
	if err := rows.Check(); err != nil {
		return err
	}
	if first, _ := rows.First(); !bytes.Equal(first.Key, write.Key) || write.IfRevision != nil || write.Ttl != 0 {
		return errors.New("a load's key is that of its first row, and it has no condition or time to live of its own")
	}
	if _, rest := rows.Cut("", meta.BatchBytes); len(rest) > 0 {
		return fmt.Errorf("a load ends once it has %d rows or %d bytes", meta.MaxBatchCalls, meta.BatchBytes)
	}
	return nil
}

func validateAttempt(kind api.Write_Kind, a *api.Attempt) error {
	origin := a.GetOrigin()
	if len(a.Id) != len(meta.AttemptID{}) || a.Deadline <= 0 || len(a.PrimaryKey) == 0 ||
		kind == api.Write_RESOLVE && len(a.Prepared) != 1 ||
		kind == api.Write_DECIDE && (len(origin.GetSession()) != len(meta.SessionID{}) || origin.GetWrite() == nil) {
		return errMalformedStep
	}
	return meta.CheckSpans(a.Prepared)
}

func validateScan(s *api.ScanPage) error {
	if s == nil || s.Revision < 0 || s.Limit < 0 {
		return errors.New("a scan's revision and limit cannot be negative")
	}
	plain := s.Revision != 0 && s.Limit == 0 && !s.Reverse && !s.KeysOnly && len(s.Delimiter) == 0
	switch {
	case s.Lease != 0 && (s.Revision == 0 || !s.KeysOnly || s.Limit != 0 || s.Reverse || len(s.Delimiter) > 0):
		return errors.New("a scan for a lease's keys needs a revision, is for keys only, and takes no other option")
	case s.Packed && !plain:
		return errors.New("a scan for packed rows needs a revision, and takes no other option")
	case s.Sizes && (s.Revision == 0 || s.Limit != 0 || s.Reverse || s.Packed || s.Diff != nil):
		return errors.New("a scan for sizes needs a revision, and takes no other option but a delimiter and keys_only")
	case s.Diff != nil && (!plain || s.Packed || s.Diff.Since <= 0 || s.Diff.Since > s.Revision):
		return errors.New("a diff needs two revisions in order, and takes no other option")
	}
	return nil
}

func validateRead(read *api.Read) error {
	switch {
	case read.GetRevision() < 0 || read.GetRevision() == 0 && !read.GetFresh():
		return errors.New("a read needs a revision above zero, unless it is fresh")
	case read.Span != nil && len(read.Keys) == 0:
		return meta.CheckSpans([]*api.Span{read.Span})
	case read.Span != nil || !slices.IsSortedFunc(read.Keys, bytes.Compare):
		return errors.New("a read has either a span, or keys that ascend")
	}
	return validateKeys(read.Keys)
}

func validateSplit(shard meta.ShardID, keys [][]byte) error {
	if shard == meta.SystemShard {
		return errors.New("the system shard cannot be split")
	}
	for i := 1; i < len(keys); i++ {
		if bytes.Compare(keys[i-1], keys[i]) >= 0 {
			return errors.New("the keys of a split must ascend")
		}
	}
	return validateKeys(keys)
}
