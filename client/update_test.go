package client_test

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/bank"
	"github.com/shardd/shardd/internal/test/expect"
)

func number(kv client.KV) int {
	n, _ := strconv.Atoi(string(kv.Value))
	return n
}

func TestTransfersKeepTheirTotalInScansAndInAWatchersCopy(t *testing.T) {
	const callers, each = 8, 40
	ctx, c := start(t)
	expect.NoError(t, c.Admin().Split(ctx, bank.Account(bank.Accounts/3), bank.Account(2*bank.Accounts/3)))
	accounts := bank.Open(ctx, t, c)
	mirror := accounts.Watch(c)
	inParallel(t, callers, func() error {
		for range each {
			if err := errors.Join(accounts.Transfer(ctx), bank.AuditByScan(ctx, c)); err != nil {
				return err
			}
		}
		return nil
	})
	mirror.Verify(ctx, callers*each)
}

func TestIsolation(t *testing.T) {
	sharing(t, map[string]func(*testing.T, space){
		"write-skew": writeSkewIsRefused,
		"ranges":     aScanConflictsWithWhatItConsumed,
		"adds":       addsNeverRerun,
		"increments": contendedIncrementsAllFinish,
		"view":       aViewReadsOneSnapshot,
		"renewals":   aRenewalConflictsWithWhatCouldDependOnIt,
	})
}

func writeSkewIsRefused(t *testing.T, s space) {
	s.put(t, "1", "a", "z")
	errLast := errors.New("the last one on call")
	leave := func(name string, meanwhile func()) error {
		return errorOf(s.Update(s.ctx, func(tx *client.Tx) error {
			both, err := tx.GetMany(s.ctx, []string{s.key("a"), s.key("z")})
			if err != nil {
				return err
			}
			if meanwhile(); number(both[0])+number(both[1]) < 2 {
				return errLast
			}
			tx.Put(s.key(name), []byte("0"))
			return nil
		}))
	}
	same(t, "the slower one's error", leave("a", sync.OnceFunc(func() { expect.NoError(t, leave("z", func() {})) })), errLast)
	s.wantAll(t, "a=1 z=0")
}

func aScanConflictsWithWhatItConsumed(t *testing.T, s space) {
	reverse, grouped := client.Reverse(), client.Delimiter("/")
	for _, c := range []struct {
		option       client.ReadOption
		rows         int
		put, deleted string
		runs         int
	}{
		{rows: 9, put: "zz", runs: 2},
		{rows: 9, put: "k", runs: 2},
		{rows: 2, put: "a", runs: 2},
		{rows: 2, put: "i/1", runs: 2},
		{rows: 2, deleted: "b", runs: 2},
		{rows: 2, put: "i/1\x00", runs: 1},
		{rows: 2, deleted: "y", runs: 1},
		{rows: 9, option: client.Limit(2), put: "j", runs: 1},
		{rows: 9, option: client.After(s.key("b")), put: "b", runs: 1},
		{rows: 1, option: reverse, put: "z", runs: 2},
		{rows: 1, option: reverse, put: "x", runs: 1},
		{rows: 2, option: grouped, deleted: "i/1", runs: 2},
		{rows: 2, option: grouped, put: "j", runs: 1},
	} {
		expect.NoError(t, errorOf(s.DeleteRange(s.ctx, s.all())))
		s.put(t, "", "b", "i/1", "y")
		runs := 0
		expect.NoError(t, errorOf(s.Update(s.ctx, func(tx *client.Tx) error {
			rows := 0
			for _, err := range tx.Scan(s.ctx, s.all(), c.option) {
				if err != nil {
					return err
				}
				if rows++; rows == c.rows {
					break
				}
			}
			if runs++; runs == 1 && c.put != "" {
				s.put(t, "", c.put)
			} else if runs == 1 {
				expect.NoError(t, errorOf(s.Delete(s.ctx, s.key(c.deleted))))
			}
			tx.Put(s.key("result"), nil)
			return nil
		})))
		same(t, fmt.Sprintf("runs of %+v", c), runs, c.runs)
	}
}

func inParallel(t *testing.T, callers int, call func() error) {
	var all errgroup.Group
	for range callers {
		all.Go(call)
	}
	expect.NoError(t, all.Wait())
}

func addsNeverRerun(t *testing.T, s space) {
	var runs atomic.Int64
	inParallel(t, 32, func() error {
		return errorOf(s.Update(s.ctx, func(tx *client.Tx) error {
			runs.Add(1)
			tx.Add(s.key("a"), 1)
			tx.Add(s.key("z"), -2)
			return nil
		}))
	})
	same(t, "runs", runs.Load(), 32)
	s.wantAll(t, "a=32 z=-64")
}

func contendedIncrementsAllFinish(t *testing.T, s space) {
	s.put(t, "0", "a")
	inParallel(t, 64, func() error {
		return errorOf(s.Update(s.ctx, func(tx *client.Tx) error {
			kv, err := tx.Get(s.ctx, s.key("a"))
			tx.Put(s.key("a"), []byte(strconv.Itoa(number(kv)+1)))
			return err
		}))
	})
	s.wantAll(t, "a=64")
}

func aViewReadsOneSnapshot(t *testing.T, s space) {
	s.put(t, "old", "a", "z")
	other := s
	other.Client = s.dial(t)
	meanwhile := sync.OnceFunc(func() { other.put(t, "new", "a", "z") })
	var first, second client.KV
	revision, err := s.View(s.ctx, func(tx *client.Tx) (err error) {
		if first, err = tx.Get(s.ctx, s.key("a")); err != nil {
			return err
		}
		meanwhile()
		if second, err = tx.Get(s.ctx, s.key("z")); err != nil {
			wantError(t, err, client.ErrUnavailable, "run again")
		}
		return nil // A function that drops the error is run again all the same.
	})
	expect.NoError(t, err)
	s.wantAll(t, s.describe([]client.KV{first, second}), client.At(revision))
}

func aRenewalConflictsWithWhatCouldDependOnIt(t *testing.T, s space) {
	lease := s.key("z")
	get := func(tx *client.Tx) error { return errorOf(tx.Get(s.ctx, lease)) }
	scan := func(tx *client.Tx) error {
		for _, err := range tx.Scan(s.ctx, client.Key(lease)) {
			return err
		}
		return nil
	}
	for _, c := range []struct {
		what    string
		read    func(*client.Tx) error
		deleted string
		runs    int
	}{
		{"it gets and deletes the lease", get, lease, 2},
		{"it gets the lease and deletes a key in another shard", get, s.key("a"), 2},
		{"it scans and deletes the lease", scan, lease, 2},
		{"it only scans the lease", scan, s.key("a"), 1},
	} {
		expect.NoError(t, errorOf(s.Put(s.ctx, lease, nil, client.TTL(time.Hour))))
		runs := 0
		expect.NoError(t, errorOf(s.Update(s.ctx, func(tx *client.Tx) error {
			if err := c.read(tx); err != nil {
				return err
			}
			if runs++; runs == 1 {
				expect.NoError(t, errorOf(s.Renew(s.ctx, lease, client.TTL(2*time.Hour))))
			}
			tx.Delete(c.deleted)
			return nil
		})))
		same(t, "runs when "+c.what, runs, c.runs)
	}
}
