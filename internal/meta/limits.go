package meta

import (
	"errors"
	"fmt"
	"time"
)

const (
	// MaxKeyBytes is the longest key.
	MaxKeyBytes = 4 << 10
	// MaxValueBytes is the longest value.
	MaxValueBytes = 4 << 20
	// MaxTransactionBytes is the most keys, values and bounds that a transaction may hold.
	MaxTransactionBytes = 16 << 20
	// MaxTransactionOps is the most conditions, scans and operations together.
	MaxTransactionOps = 100_000
	// MaxLoggedRanges is how many of the ranges that one transaction deletes are written to the audit log.
	MaxLoggedRanges = 1000
	// MaxTTL keeps an expiry far from overflowing.
	MaxTTL = 100 * 365 * 24 * time.Hour
	// BatchBytes is where requests, replies and frames are cut. Each may run over by its last item.
	BatchBytes = 1 << 20
	// MaxBatchCalls is the most gets, writes or split keys in one request.
	MaxBatchCalls = 4096
	// PinSlots is how many GC pins one client may have at a node.
	PinSlots = 32
	// MaxMessageBytes is the largest gRPC message, well above any batch and its last item.
	MaxMessageBytes = 32 << 20
)

var (
	// ErrTooLarge marks a key, value or transaction past its limit.
	ErrTooLarge = errors.New("too large")
	// ErrEmptyKey marks an empty key, which cannot be stored.
	ErrEmptyKey = errors.New("the key is empty: a key is 1 byte to 4 KiB")
)

// CheckKey refuses a key of a size that cannot be stored.
func CheckKey(size int) error {
	if size == 0 {
		return ErrEmptyKey
	}
	if size > MaxKeyBytes {
		return fmt.Errorf("key is %w: %d bytes, and the limit is %d (4 KiB)", ErrTooLarge, size, MaxKeyBytes)
	}
	return nil
}

// CheckValue refuses a value of a size that cannot be stored.
func CheckValue(size int) error {
	if size > MaxValueBytes {
		return fmt.Errorf("value is %w: %d bytes, and the limit is %d (4 MiB); store it in parts", ErrTooLarge, size, MaxValueBytes)
	}
	return nil
}

// CheckTransactionSize refuses a transaction with too many reads and writes, or too many bytes of keys and values.
func CheckTransactionSize(count, size int) error {
	if count > MaxTransactionOps {
		return fmt.Errorf("transaction is %w: %d reads and writes, and the limit is %d; commit it in parts",
			ErrTooLarge, count, MaxTransactionOps)
	}
	if size > MaxTransactionBytes {
		return fmt.Errorf("transaction is %w: %d bytes, and the limit is %d (16 MiB); commit it in parts",
			ErrTooLarge, size, MaxTransactionBytes)
	}
	return nil
}

// CheckAnswer refuses an answer with more bytes of values than a limit. A limit of 0 allows any size.
func CheckAnswer(size, limit int) error {
	if limit > 0 && size > limit {
		return fmt.Errorf("the answer is %w: its values pass the limit of %d bytes; read them in parts, at one revision", ErrTooLarge, limit)
	}
	return nil
}
