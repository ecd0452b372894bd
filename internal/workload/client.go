package workload

import (
	"context"

	"github.com/shardd/shardd/client"
)

// Fill keeps fillCallers transactions of fillKeys in flight.
const (
	fillCallers = 16
	fillKeys    = 1000
)

// Client is a shardd cluster as a Store, through the Go client.
type Client struct{ Client *client.Client }

// Put implements Store.
func (c Client) Put(ctx context.Context, key string, value []byte) error {
	_, err := c.Client.Put(ctx, key, value)
	return err
}

// Get implements Store.
func (c Client) Get(ctx context.Context, key string) ([]byte, error) {
	kv, err := c.Client.Get(ctx, key)
	return kv.Value, err
}

// Scan implements Store.
func (c Client) Scan(ctx context.Context, start, end string, visit func(key string, value []byte) error) error {
	for kv, err := range c.Client.Scan(ctx, client.Range{Start: start, End: end}) {
		if err != nil {
			return err
		}
		if err := visit(kv.Key, kv.Value); err != nil {
			return err
		}
	}
	return nil
}

// Update implements Transactor.
func (c Client) Update(ctx context.Context, keys [2]string, change func(values [2][]byte) error) error {
	_, err := c.Client.Update(ctx, func(tx *client.Tx) error {
		rows, err := tx.GetMany(ctx, keys[:])
		if err != nil {
			return err
		}
		if err := change([2][]byte{rows[0].Value, rows[1].Value}); err != nil {
			return err
		}
		for _, row := range rows {
			tx.Put(row.Key, row.Value)
		}
		return nil
	})
	return err
}

// Fill is a faster Load, for small values: it writes many keys in each transaction. Options, if set, gives each key's.
func (w Workload) Fill(ctx context.Context, c Client, options func(number int) []client.WriteOption) error {
	return w.drive(ctx, c, fillCallers, func(ctx context.Context, filler *caller) {
		for first := filler.index * fillKeys; first < w.Data.Keys && filler.errors == 0; first += fillCallers * fillKeys {
			_, err := c.Client.Update(ctx, func(tx *client.Tx) error {
				for number := first; number < min(first+fillKeys, w.Data.Keys); number++ {
					var opts []client.WriteOption
					if options != nil {
						opts = options(number)
					}
					fill(filler.value, number, filler.random)
					tx.Put(w.Data.Key(number), filler.value, opts...)
				}
				return nil
			})
			filler.record(err)
		}
	}).FirstError
}

// Clear deletes every key of the dataset, and no other.
func (w Workload) Clear(ctx context.Context, c Client) error {
	return w.deleteWhere(ctx, c, func(int) bool { return true })
}

// Thin deletes the keys of the dataset, but for those whose numbers are multiples of step.
func (w Workload) Thin(ctx context.Context, c Client, step int) error {
	return w.deleteWhere(ctx, c, func(number int) bool { return number%step != 0 })
}

func (w Workload) deleteWhere(ctx context.Context, c Client, unwanted func(number int) bool) error {
	return w.eachKey(ctx, c, func(ctx context.Context, _ *caller, number int) (err error) {
		if unwanted(number) {
			_, err = c.Client.Delete(ctx, w.Data.Key(number))
		}
		return err
	})
}
