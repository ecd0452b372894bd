package node

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// validate keeps out of the log whatever a replica could not apply. The Go client sends none of it.
func validate(request *api.Request, size int) error {
	if size > maxRequestBytes {
		return fmt.Errorf("the request has %d bytes, and the limit is %d; send smaller batches", size, maxRequestBytes)
	}
	switch op := request.Op.(type) {
	case *api.Request_Gets:
		return validateKeys(op.Gets.GetKeys())
	case *api.Request_Writes:
		return validateWrites(op.Writes)
	case *api.Request_Scan:
		if op.Scan == nil || op.Scan.Revision < 0 || op.Scan.Limit < 0 {
			return errors.New("a scan's revision and limit cannot be negative")
		}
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
	case *api.Request_Transfer, *api.Request_Locate:
	default:
		return errors.New("the request names no operation that this version knows")
	}
	return nil
}

// maxRequestBytes is a full batch and a largest last item, with room for their framing.
const maxRequestBytes = 2*meta.BatchBytes + meta.MaxValueBytes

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
	for _, write := range batch.Writes {
		if err := meta.CheckKey(len(write.Key)); err != nil {
			return err
		}
		if err := meta.CheckValue(len(write.Value)); err != nil {
			return err
		}
		if write.Sequence == 0 || write.Kind < api.Write_PUT || write.Kind > api.Write_ADD {
			return errors.New("a write needs a sequence number and a kind that this version knows")
		}
	}
	return validateCount(len(batch.Writes))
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
