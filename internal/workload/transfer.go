package workload

import (
	"context"
	"encoding/binary"
	"fmt"
)

// A value's first four bytes are its key's balance. Sums wrap round, so any loaded dataset serves as accounts.

// Transactor is a Store that has transactions.
type Transactor interface {
	// Update reads two keys, lets change edit their values in place, and writes both if neither has changed meanwhile.
	// Otherwise it starts again.
	Update(ctx context.Context, keys [2]string, change func(values [2][]byte) error) error
}

func (c *caller) transfer(ctx context.Context, from, apart int) error {
	store, able := c.store.(Transactor)
	if !able {
		return fmt.Errorf("%T has no transactions", c.store)
	}
	amount := uint32(c.random.Uint64())
	to := (from + apart + c.draw(c.data.Keys-2*apart+1)) % c.data.Keys
	return store.Update(ctx, [2]string{c.data.Key(from), c.data.Key(to)}, func(values [2][]byte) error {
		if err := c.data.credit(from, values[0], -amount); err != nil {
			return err
		}
		return c.data.credit(to, values[1], amount)
	})
}

func (d Dataset) credit(number int, value []byte, amount uint32) error {
	if err := d.Check(number, value); err != nil {
		return err
	}
	binary.LittleEndian.PutUint32(value, balance(value)+amount)
	seal(value, number)
	return nil
}

func balance(value []byte) uint32 { return binary.LittleEndian.Uint32(value) }

// Audited runs measure, and for transfers checks that it has left the total as it was.
func (w Workload) Audited(ctx context.Context, store Store, measure func() error) error {
	if w.Kind != Transfer {
		return measure()
	}
	before, err := w.Total(ctx, store)
	if err != nil {
		return err
	}
	if err := measure(); err != nil {
		return err
	}
	after, err := w.Total(ctx, store)
	if err == nil && after != before {
		return fmt.Errorf("%w: the balances added up to %d before the transfers, and to %d after", ErrWrongData, before, after)
	}
	return err
}

// Total is the sum of the balances, which no transfer changes. It fails unless the whole dataset is there.
func (w Workload) Total(ctx context.Context, store Store) (total uint32, err error) {
	w.Progress = nil
	err = w.drive(ctx, store, 1, func(ctx context.Context, c *caller) {
		c.record(w.Data.scan(ctx, store, 0, w.Data.Keys, 1, func(value []byte) {
			total += balance(value)
			c.succeeded.Add(1) // Timeout bounds a stall, and not the length of the scan.
		}))
	}).FirstError
	return total, err
}
