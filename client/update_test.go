package client_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/shardd/shardd/client"
)

func number(kv client.KV) int {
	n, _ := strconv.Atoi(string(kv.Value))
	return n
}

func transfer(ctx context.Context, c *client.Client, from, to string) error {
	_, err := c.Update(ctx, func(tx *client.Tx) error {
		both, err := tx.GetMany(ctx, []string{from, to})
		if err != nil {
			return err
		}
		tx.Put(from, []byte(strconv.Itoa(number(both[0])-1)))
		tx.Put(to, []byte(strconv.Itoa(number(both[1])+1)))
		return nil
	})
	return err
}

func TestTransfersKeepTheirTotalInScansAndInAWatchersCopy(t *testing.T) {
	const accounts, callers, each = 10, 8, 40
	ctx, c := start(t)
	check(t, c.Admin().Split(ctx, "3", "6"))
	before, err := c.Revision(ctx, client.Range{})
	check(t, err)
	var wg sync.WaitGroup
	defer wg.Wait()
	for caller := range callers {
		wg.Go(func() {
			for i := range each {
				from := (caller + i) % accounts
				if err := transfer(ctx, c, fmt.Sprint(from), fmt.Sprint((from+1+i%9)%accounts)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	copied, events := map[string]int{}, 0
	for change, err := range c.Watch(ctx, client.Range{}, before) {
		check(t, err)
		for _, e := range change.Events {
			copied[e.Key] = number(e.KV)
		}
		rows, err := collect(ctx, c, client.Range{})
		check(t, err)
		inCopy, inScan := 0, 0
		for _, balance := range copied {
			inCopy += balance
		}
		for _, row := range rows {
			inScan += number(row)
		}
		same(t, "the copy's total", inCopy, 0)
		same(t, "the scan's total", inScan, 0)
		if events += len(change.Events); events == 2*callers*each {
			break
		}
	}
}
