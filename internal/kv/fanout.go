package kv

import (
	"cmp"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"
)

// fanOut runs writes side by side. One's failure cancels no other, which would leave that one's outcome unknown.
type fanOut struct {
	group errgroup.Group
	mu    sync.Mutex
	// err is the first that is ErrUnknownOutcome, or else the first.
	err error
}

func newFanOut() *fanOut {
	f := &fanOut{}
	f.group.SetLimit(bulkCalls)
	return f
}

func (f *fanOut) start(write func() error) {
	f.group.Go(func() error {
		err := write()
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.err == nil || errors.Is(err, ErrUnknownOutcome) && !errors.Is(f.err, ErrUnknownOutcome) {
			f.err = err
		}
		return err
	})
}

func (f *fanOut) failed() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err != nil
}

func (f *fanOut) wait() error {
	first := f.group.Wait()
	return cmp.Or(f.err, first)
}
