package admission

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const (
	testLimit = 64 << 20
	// nodeRate is the work that a modelNode gets through in a second.
	nodeRate = 64 << 20
	bigFrame = 128 << 10
)

// modelNode serves what its Shares admit, in order of arrival and at nodeRate. Each answer then takes a further delay.
type modelNode struct {
	*Shares
	delay time.Duration

	mu      sync.Mutex
	freeAt  time.Time
	done    map[string]int64
	slowest map[string]time.Duration
	callers sync.WaitGroup
}

func newModelNode(delay time.Duration) *modelNode {
	return &modelNode{Shares: NewShares(testLimit), delay: delay, done: map[string]int64{}, slowest: map[string]time.Duration{}}
}

// stream has a stream's callers send frames of some work until ctx ends. It counts them under a label.
func (n *modelNode) stream(ctx context.Context, label, user, address string, callers int, work int64) {
	share, cost := n.Join(user, address), Cost{Memory: work, Work: work}
	reading := make(chan struct{}, 1) // A stream has one frame waiting at a time.
	for range callers {
		n.callers.Go(func() {
			for ctx.Err() == nil {
				began := time.Now()
				reading <- struct{}{}
				ticket, err := share.Admit(ctx, cost)
				<-reading
				if err != nil {
					return
				}
				time.Sleep(n.serve(work))
				share.Release(ticket, cost)
				n.count(label, work, time.Since(began))
			}
		})
	}
}

// serve queues some work, and says how long its answer takes.
func (n *modelNode) serve(work int64) time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.freeAt = time.Now().Add(max(time.Until(n.freeAt), 0) + time.Duration(work*int64(time.Second)/nodeRate))
	return time.Until(n.freeAt) + n.delay
}

func (n *modelNode) count(label string, work int64, took time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.done[label] += work
	n.slowest[label] = max(n.slowest[label], took)
}

// measure lets the load settle, and gives the part of the node's capacity that each label then gets.
func (n *modelNode) measure(stop func()) map[string]float64 {
	const length = 2 * time.Second
	time.Sleep(time.Second + 30*n.delay)
	n.mu.Lock()
	clear(n.done)
	clear(n.slowest)
	n.mu.Unlock()
	time.Sleep(length)
	parts := map[string]float64{}
	n.mu.Lock()
	for label, work := range n.done {
		parts[label] = float64(work) / nodeRate / length.Seconds()
	}
	n.mu.Unlock()
	stop()
	n.callers.Wait()
	return parts
}

func TestAnOverloadedNodeIsSharedEvenly(t *testing.T) {
	for name, greedy := range map[string]func(i int) (user, address string){
		"a user with many clients":   func(i int) (string, string) { return "greedy", fmt.Sprint(i) },
		"a client with many streams": func(int) (string, string) { return "modest", "greedy" },
	} {
		for _, streams := range []int{4, 40} {
			synctest.Test(t, func(t *testing.T) {
				ctx, stop := context.WithCancel(t.Context())
				n := newModelNode(time.Millisecond)
				for i := range streams {
					user, address := greedy(i)
					n.stream(ctx, "greedy", user, address, 32, bigFrame)
				}
				n.stream(ctx, "modest", "modest", "modest", 32, bigFrame/2)
				n.stream(ctx, "light", "light", "light", 1, CallWeight)
				parts := n.measure(stop)
				if parts["greedy"] < 0.45 || parts["modest"] < 0.45 {
					t.Errorf("%s, %d of them: the parts of the node are %v", name, streams, parts)
				}
				if took := n.slowest["light"]; took > 3*queueDelay {
					t.Errorf("%s, %d of them: a light caller waited %v", name, streams, took)
				}
			})
		}
	}
}

func TestTheBacklogOfAClientThatWasAloneDoesNotMakeTheNodeSeemSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		n := newModelNode(time.Millisecond)
		n.stream(ctx, "greedy", "greedy", "greedy", 1024, bigFrame)
		synctest.Wait()
		n.stream(ctx, "modest", "modest", "modest", 32, bigFrame/2)
		if parts := n.measure(stop); parts["modest"] < 0.45 {
			t.Errorf("the parts of the node are %v", parts)
		}
	})
}

func TestTheWindowKeepsASlowNetworkBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		n := newModelNode(150 * time.Millisecond)
		n.stream(ctx, "heavy", "u", "heavy", 128, bigFrame)
		n.stream(ctx, "light", "u", "light", 1, CallWeight)
		if parts := n.measure(stop); parts["heavy"] < 0.9 {
			t.Errorf("beside a light caller, a heavy one gets %.2f of the node", parts["heavy"])
		}
	})
}

func TestTheWindowShrinksAgainAfterASlowSpell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		n := newModelNode(time.Millisecond)
		n.serve(nodeRate / 10) // The first calls find the node idle, and take long all the same.
		n.stream(ctx, "heavy", "u", "heavy", 128, bigFrame)
		n.stream(ctx, "light", "u", "light", 1, CallWeight)
		time.Sleep(8 * time.Second)
		n.measure(stop)
		if took := n.slowest["light"]; took > 3*queueDelay {
			t.Errorf("a light caller waited %v", took)
		}
	})
}

func TestRequestsThatAreNeverAnsweredKeepNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		n := newModelNode(time.Millisecond)
		for i := range 2 * clientsToFill {
			stuck := n.Join("stuck", fmt.Sprint(i))
			n.callers.Go(func() {
				for err := error(nil); err == nil; {
					_, err = stuck.Admit(ctx, Cost{Memory: testLimit / 32, Work: testLimit / 32})
				}
			})
		}
		n.stream(ctx, "other", "other", "other", 32, bigFrame)
		time.Sleep(15 * time.Second)
		if parts := n.measure(stop); parts["other"] < 0.9 {
			t.Errorf("another user gets %.2f of the node", parts["other"])
		}
		if n.held < testLimit || n.held > 2*testLimit {
			t.Errorf("the node holds %d bytes, with a limit of %d", n.held, testLimit)
		}
	})
}

func TestAClientThatHasLeftIsForgotten(t *testing.T) {
	s := NewShares(testLimit)
	first, second := s.Join("u", "a"), s.Join("u", "a")
	first.Leave()
	if s.Join("u", "a") != second {
		t.Error("a connection's streams have different shares")
	}
	second.Leave()
	second.Leave()
	if len(s.clients)+len(s.root.children) != 0 {
		t.Errorf("%d clients and %d users are left", len(s.clients), len(s.root.children))
	}
}
