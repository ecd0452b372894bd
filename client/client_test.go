package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
	"github.com/shardd/shardd/shardtest"
)

func TestPutGetDelete(t *testing.T) {
	ctx, c := start(t)
	wantError(t, errorOf(c.Get(ctx, "k")), client.ErrNotFound, `"k"`)

	value := []byte("one")
	first, err := c.Put(ctx, "k", value)
	expect.NoError(t, err)
	clear(value)
	kv, err := c.Get(ctx, "k")
	expect.NoError(t, err)
	same(t, "row", fmt.Sprintf("%s %s %d", kv.Key, kv.Value, kv.Revision), fmt.Sprint("k one ", first))
	clear(kv.Value)
	wantValue(ctx, t, c, "k", "one")

	expect.NoError(t, errorOf(c.Put(ctx, "k", nil)))
	wantValue(ctx, t, c, "k", "")

	deleted, err := c.Delete(ctx, "k")
	expect.NoError(t, err)
	same(t, "the revision rose", deleted > first, true)
	wantError(t, errorOf(c.Get(ctx, "k")), client.ErrNotFound)
	expect.NoError(t, errorOf(c.Delete(ctx, "k")))
}

func TestConditions(t *testing.T) {
	ctx, c := start(t)
	wantError(t, errorOf(c.Put(ctx, "k", nil, client.IfRevision(1))), client.ErrConditionFailed, "absent")
	first, err := c.Put(ctx, "k", []byte("one"), client.IfAbsent())
	expect.NoError(t, err)
	wantError(t, errorOf(c.Put(ctx, "k", nil, client.IfAbsent())), client.ErrConditionFailed, fmt.Sprint(first))
	second, err := c.Put(ctx, "k", []byte("two"), client.IfRevision(first))
	expect.NoError(t, err)
	wantError(t, errorOf(c.Delete(ctx, "k", client.IfRevision(first))), client.ErrConditionFailed)
	wantValue(ctx, t, c, "k", "two")
	expect.NoError(t, errorOf(c.Delete(ctx, "k", client.IfRevision(second))))
	expect.NoError(t, errorOf(c.Put(ctx, "k", nil, client.IfRevision(0))))
}

func TestCounters(t *testing.T) {
	ctx, c := start(t)
	sum, err := c.Add(ctx, "n", -3)
	expect.NoError(t, err)
	same(t, "sum", sum, -3)
	wantError(t, errorOf(c.Add(ctx, "n", math.MinInt64)), client.ErrInvalid, "64 bits")
	wantValue(ctx, t, c, "n", "-3")
	expect.NoError(t, errorOf(c.Put(ctx, "n", []byte("three"))))
	wantError(t, errorOf(c.Add(ctx, "n", 1)), client.ErrInvalid, "decimal")
}

func TestBadCallsAreRefusedBeforeAnythingIsSent(t *testing.T) {
	ctx, c := start(t)
	c.Close() // Whatever tried to send would be ErrUnavailable.
	long := strings.Repeat("k", 4097)
	wantError(t, errorOf(c.Get(ctx, long)), client.ErrTooLarge, "4097", "4096")
	wantError(t, errorOf(c.Put(ctx, "k", make([]byte, 4<<20+1))), client.ErrTooLarge, "4194305", "4194304")
	wantError(t, c.Admin().Split(ctx, "a", long), client.ErrTooLarge)
	for _, err := range []error{
		errorOf(c.Get(ctx, "")),
		errorOf(c.Get(ctx, "k", client.Reverse())),
		errorOf(c.Put(ctx, "k", nil, client.IfAbsent(), client.IfRevision(1))),
		errorOf(c.Put(ctx, "k", nil, client.IfRevision(-1))),
		errorOf(c.Delete(ctx, "k", client.IfAbsent())),
		errorOf(c.Add(ctx, "", 1)),
		errorOf(collect(ctx, c, client.Range{}, client.Limit(-1))),
		errorOf(c.Admin().Locate(ctx, "")),
		errorOf(c.Admin().Init(ctx, 2, nil)),
		c.Admin().Split(ctx, ""),
	} {
		wantError(t, err, client.ErrInvalid)
	}
	wantError(t, errorOf(c.Get(ctx, "k")), client.ErrUnavailable, "closed")
}

func TestLargestKeysAndValues(t *testing.T) {
	short.Skip(t)
	const count = 10 // More than one gRPC message holds.
	ctx, c := start(t)
	key := func(i int) string { return strings.Repeat("\xff", 4095) + string([]byte{byte(256 - count + i)}) }
	value := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 4<<20) }
	var puts, reads errgroup.Group
	for i := range count {
		puts.Go(func() error { return errorOf(c.Put(ctx, key(i), value(i))) })
	}
	expect.NoError(t, puts.Wait())
	for i := range count {
		reads.Go(func() error {
			kv, err := c.Get(ctx, key(i))
			rows, scanErr := collect(ctx, c, client.Key(key(i)))
			if err = errors.Join(err, scanErr); err == nil && (!bytes.Equal(kv.Value, value(i)) || len(rows) != 1) {
				return fmt.Errorf("value %d came back changed, or in %d rows", i, len(rows))
			}
			return err
		})
	}
	expect.NoError(t, reads.Wait())
	rows, err := collect(ctx, c, client.Range{End: client.KeyMax}, client.Reverse())
	expect.NoError(t, err)
	same(t, "rows", len(rows), count)
	for i, row := range rows {
		same(t, "the row is intact", row.Key == key(count-1-i) && bytes.Equal(row.Value, value(count-1-i)), true)
	}
}

func TestCancelledWritesTellTheTruth(t *testing.T) {
	ctx, c := start(t)
	ended, cancel := context.WithCancel(ctx)
	cancel()
	err := errorOf(c.Put(ended, "k", nil))
	wantError(t, err, client.ErrUnavailable)
	same(t, "wraps the context's error", errors.Is(err, context.Canceled), true)

	outcomes := make([]error, 500)
	var callers errgroup.Group
	callers.SetLimit(16)
	for i := range outcomes {
		callers.Go(func() error {
			hasty, cancel := context.WithTimeout(ctx, time.Duration(i)*20*time.Microsecond)
			defer cancel()
			_, outcomes[i] = c.Add(hasty, strconv.Itoa(i), 1)
			return nil
		})
	}
	expect.NoError(t, callers.Wait())
	expect.NoError(t, errorOf(c.Put(ctx, "last", nil)))
	for i, outcome := range outcomes {
		kv, err := c.Get(ctx, strconv.Itoa(i))
		applied := string(kv.Value) == "1"
		if !applied {
			wantError(t, err, client.ErrNotFound)
		}
		if !errors.Is(outcome, client.ErrUnknownOutcome) && applied != (outcome == nil) {
			t.Errorf("applied is %v after the error %v", applied, outcome)
		}
	}
}

func TestObserve(t *testing.T) {
	ctx, c := start(t)
	revision, err := c.Put(ctx, "a", nil)
	expect.NoError(t, err)
	ahead := revision + (100 * time.Millisecond).Microseconds()
	c.Observe(ahead)
	revision, err = c.Put(ctx, "b", nil)
	expect.NoError(t, err)
	same(t, "the revision passed the one observed", revision > ahead, true)

	c.Observe(revision + (24 * time.Hour).Microseconds())
	expect.NoError(t, errorOf(c.Get(ctx, "a")))
	wantError(t, errorOf(c.Put(ctx, "c", nil)), client.ErrInvalid, "observed", "far ahead")
	expect.NoError(t, errorOf(c.Put(ctx, "c", nil, client.IfAbsent())))
}

func TestAddsApplyOnceWhileShardsSplitAndMove(t *testing.T) {
	short.Skip(t)
	ctx, cluster := hangGuard(t), shardtest.Start(t)
	c := dial(ctx, t, cluster.Endpoints...) // It hears of the changes only from refusals.
	var stop atomic.Bool
	var callers errgroup.Group
	acknowledged := make([]int64, 32)
	for i := range acknowledged {
		callers.Go(func() error {
			for !stop.Load() {
				sum, err := c.Add(ctx, fmt.Sprintf("%02d", i), 1)
				if acknowledged[i]++; err != nil || sum != acknowledged[i] {
					return errors.Join(fmt.Errorf("add %d gave %d", acknowledged[i], sum), err)
				}
			}
			return nil
		})
	}
	for _, key := range []string{"16", "08", "24"} {
		reshape(ctx, t, cluster.Client.Admin(), key)
	}
	stop.Store(true)
	expect.NoError(t, callers.Wait())
	for i, count := range acknowledged {
		wantValue(ctx, t, c, fmt.Sprintf("%02d", i), fmt.Sprint(count))
	}
}
