package node

import (
	"slices"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

// These tests give an owner only what it uses, and no Node.

func TestLeadersWaitForTheNodesBudgetAndAreTouchedWhenItHasRoom(t *testing.T) {
	s := &scheduler{}
	b := &budget{limits: &Limits{NodeUnappliedBytes: 100}, scheduler: s}
	busy, starved := &replica{}, &replica{}
	b.setUnapplied(busy, 100)
	if b.admits(starved) || len(s.touched) != 0 {
		t.Fatal("a leader may propose past the budget")
	}
	b.setUnapplied(busy, 99)
	if touched := slices.Collect(s.takeTouched); !slices.Equal(touched, []*replica{starved}) || !b.admits(starved) {
		t.Errorf("with room again, %d replicas were touched", len(touched))
	}
}

func TestAClosedTimestampAboveTheDurableBoundWaitsForASync(t *testing.T) {
	st := store.New(memdb.New(), 1)
	defer st.Close()
	d := &diskWriter{clock: hlc.New(epoch, nil, Time{}), journal: st.NewJournal(), durableBound: epoch}
	d.clock.Adopt(epoch + 1)
	closed := false
	d.afterClosing(epoch+1, func() { closed = true })
	d.takeBatch().Commit(true)
	if closed || st.HLCUpperBound() <= epoch {
		t.Fatalf("before the sync is reported, closed is %v and the stored bound %d", closed, st.HLCUpperBound())
	}
	d.synced()
	if !closed {
		t.Error("the timestamp is still open after the sync")
	}
}

func TestAnOverdueTransactionHasOneTaskAtATime(t *testing.T) {
	c := &txnCoordinator{clock: hlc.New(0, nil, Time{}), out: turn.NewOutbox(1, 1), resolving: map[overdueTxn]bool{}}
	overdue := &api.Attempt{Id: make([]byte, len(meta.AttemptID{}))}
	for range 2 {
		c.out.Reset()
		c.resolveLocks(meta.FirstShard, overdue)
		c.resolveLocks(meta.FirstShard, overdue)
		tasks := c.out.Seal(nil, 0, 0).CoordinatorTasks
		if len(tasks) != 1 {
			t.Fatalf("there are %d tasks", len(tasks))
		}
		tasks[0].Finish(nil)
	}
}
