package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/workload"
)

const groupCount = 100

// bigTransaction spreads the most writes that a transaction may have evenly over the dataset, and so over its shards.
func bigTransaction(ctx context.Context, t trial) ([]figure, error) {
	c, data, writes := t.shardd(), t.data, min(t.scaled(meta.MaxTransactionOps), meta.MaxTransactionOps)
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	key := func(i int) string { return data.Key(i * data.Keys / writes) }
	value := func(i int) []byte { return fmt.Appendf(nil, "%0*d", data.ValueBytes, i) }
	began := time.Now()
	revision, err := c.db.Update(ctx, func(tx *client.Tx) error {
		for i := range writes {
			tx.Put(key(i), value(i))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	committed, found := time.Since(began), 0
	for kv, err := range c.db.Scan(ctx, client.Prefix(data.Prefix)) {
		if err != nil {
			return nil, err
		}
		if kv.Key != key(found) || !slices.Equal(kv.Value, value(found)) || kv.Revision != revision {
			return nil, fmt.Errorf("%w: %q at revision %d is not write %d of revision %d", workload.ErrWrongData, kv.Key, kv.Revision, found, revision)
		}
		found++
	}
	if found != writes {
		return nil, fmt.Errorf("%w: %d writes of %d are there", workload.ErrWrongData, found, writes)
	}
	return []figure{
		{metric{"writes", number}, float64(writes)},
		{metric{"time to commit", seconds}, committed.Seconds()},
		{metric{"read back after a further", seconds}, (time.Since(began) - committed).Seconds()},
	}, c.checkEmpty(ctx, data, client.At(revision-1))
}

func (c *sharddCluster) checkEmpty(ctx context.Context, data workload.Dataset, opts ...client.ReadOption) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for kv, err := range c.db.Scan(ctx, client.Prefix(data.Prefix), opts...) {
		if err != nil {
			return err
		}
		return fmt.Errorf("%w: %q is there, where no key should be", workload.ErrWrongData, kv.Key)
	}
	return nil
}

func deleteRange(ctx context.Context, t trial) (figures []figure, err error) {
	c := t.shardd()
	for i, keys := range []int{200_000, 2_000_000} {
		data := sized(t.scaled(keys))
		data.Prefix = fmt.Sprintf("bench/%d/", i)
		if err := c.fill(ctx, data); err != nil {
			return nil, err
		}
		took, err := timed(ctx, func(ctx context.Context) error {
			deleted, err := c.db.DeleteRange(ctx, client.Prefix(data.Prefix))
			if err == nil && deleted != int64(data.Keys) {
				return fmt.Errorf("%w: %d keys were deleted, of %d", workload.ErrWrongData, deleted, data.Keys)
			}
			return err
		})
		err = errors.Join(err, c.checkEmpty(ctx, data))
		if err != nil {
			return nil, err
		}
		figures = append(figures, figure{metric{"rate, " + humanize.Comma(int64(data.Keys)) + " keys", perSecond}, float64(data.Keys) / took})
	}
	return figures, nil
}

// directory is groupCount groups of keys under a prefix.
type directory struct {
	prefix       string
	keysPerGroup int
	times        []float64
}

func (d *directory) group(i int) string { return fmt.Sprintf("%s%03d/", d.prefix, i) }

// listing takes turns between two directories, so that both get the same noise.
func listing(ctx context.Context, t trial) ([]figure, error) {
	c := t.shardd()
	small, large := &directory{prefix: "small/", keysPerGroup: t.scaled(100)}, &directory{prefix: "large/", keysPerGroup: t.scaled(10_000)}
	for i := range groupCount {
		for _, d := range []*directory{small, large} {
			data := sized(d.keysPerGroup)
			data.Prefix = d.group(i)
			if err := over(data).Fill(ctx, workload.Client{Client: c.db}, nil); err != nil {
				return nil, err
			}
		}
	}
	defer t.profile(ctx)()
	for began := time.Now(); len(small.times) == 0 || time.Since(began) < t.duration; {
		for _, d := range []*directory{small, large} {
			took, err := timed(ctx, func(ctx context.Context) error { return d.list(ctx, c.db) })
			d.times = append(d.times, took)
			if err != nil {
				return nil, err
			}
		}
	}
	return []figure{small.median(), large.median(), {metric{"large against small", factor}, large.median().value / small.median().value}}, nil
}

func (d *directory) median() figure {
	return figure{metric{"median, groups of " + humanize.Comma(int64(d.keysPerGroup)), seconds}, medianOf(d.times)}
}

func (d *directory) list(ctx context.Context, db *client.Client) error {
	listed := 0
	for kv, err := range db.Scan(ctx, client.Prefix(d.prefix), client.Delimiter("/")) {
		if err != nil {
			return err
		}
		if !kv.IsPrefix || kv.Key != d.group(listed) {
			return fmt.Errorf("%w: a listing gave %q in place of the group %q", workload.ErrWrongData, kv.Key, d.group(listed))
		}
		listed++
	}
	if listed != groupCount {
		return fmt.Errorf("%w: a listing gave %d groups of %d", workload.ErrWrongData, listed, groupCount)
	}
	return nil
}
