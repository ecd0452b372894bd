package workload

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// mapStore answers each call after a millisecond of the test's fake clock.
type mapStore struct {
	mu         sync.Mutex
	values     map[string][]byte
	puts, gets int
	// frozenUntil holds every call back.
	frozenUntil time.Time
	// torn makes transactions write only their first key.
	torn    bool
	updated [][2]string
}

func (s *mapStore) serve(ctx context.Context, answer func() error) error {
	s.mu.Lock()
	delay := max(time.Millisecond, time.Until(s.frozenUntil))
	s.mu.Unlock()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(delay):
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return answer()
}

func (s *mapStore) freeze(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.frozenUntil = time.Now().Add(d)
}

func (s *mapStore) Put(ctx context.Context, key string, value []byte) error {
	return s.serve(ctx, func() error {
		s.puts++
		s.values[key] = bytes.Clone(value)
		return nil
	})
}

func (s *mapStore) Get(ctx context.Context, key string) (value []byte, err error) {
	err = s.serve(ctx, func() error {
		s.gets++
		value = s.values[key]
		return nil
	})
	return value, err
}

func (s *mapStore) Scan(ctx context.Context, start, end string, visit func(string, []byte) error) error {
	return s.serve(ctx, func() error {
		for _, key := range slices.Sorted(maps.Keys(s.values)) {
			if key < start || key >= end {
				continue
			}
			if err := visit(key, s.values[key]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *mapStore) Update(ctx context.Context, keys [2]string, change func([2][]byte) error) error {
	return s.serve(ctx, func() error {
		s.updated = append(s.updated, keys)
		values := [2][]byte{s.values[keys[0]], s.values[keys[1]]}
		if s.torn {
			values[1] = bytes.Clone(values[1])
		}
		return change(values)
	})
}

func loaded(t *testing.T, kind Kind) (Workload, *mapStore) {
	t.Helper()
	w := Workload{
		Kind: kind, Data: Dataset{Prefix: "p/", Keys: 120, ValueBytes: 32},
		Callers: 4, Duration: 500 * time.Millisecond, Timeout: 5 * time.Second,
	}
	store := &mapStore{values: map[string][]byte{}}
	if err := errors.Join(w.Validate(), w.Load(t.Context(), store)); err != nil {
		t.Fatal(err)
	}
	if len(store.values) != w.Data.Keys || store.puts != w.Data.Keys {
		t.Fatalf("loading made %d keys by %d puts, want %d", len(store.values), store.puts, w.Data.Keys)
	}
	store.puts = 0
	return w, store
}

func TestFiguresMatchAStoreOfKnownSpeed(t *testing.T) {
	for _, kind := range []Kind{Put, Get, Mixed, Scan, Transfer} {
		synctest.Test(t, func(t *testing.T) {
			w, store := loaded(t, kind)
			got := w.Run(t.Context(), store)
			if got.Rate() != 4000 || got.Errors != 0 || got.LongestPause != time.Millisecond ||
				got.Median.Round(20*time.Microsecond) != time.Millisecond || got.P99 != got.Median {
				t.Errorf("%s: got %+v, want 4000 calls a second of 1ms each", kind, got)
			}
			if (store.puts > 0) != (kind == Put || kind == Mixed) || (store.gets > 0) != (kind == Get || kind == Mixed) {
				t.Errorf("%s made %d puts and %d gets", kind, store.puts, store.gets)
			}
			if len(store.values) != w.Data.Keys {
				t.Errorf("%s wrote outside its dataset", kind)
			}
		})
	}
}

func TestEveryReadIsChecked(t *testing.T) {
	damages := map[string]func(values map[string][]byte, key, other string){
		"flipped bit":         func(values map[string][]byte, key, _ string) { values[key][3] ^= 1 },
		"another key's value": func(values map[string][]byte, key, other string) { values[key] = values[other] },
		"missing key":         func(values map[string][]byte, key, _ string) { delete(values, key) },
	}
	for name, damage := range damages {
		for _, kind := range []Kind{Get, Scan, Transfer} {
			synctest.Test(t, func(t *testing.T) {
				w, store := loaded(t, kind)
				w.Data.Keys = 2
				damage(store.values, w.Data.Key(1), w.Data.Key(0))
				if got := w.Run(t.Context(), store); got.Errors == 0 || !errors.Is(got.FirstError, ErrWrongData) {
					t.Errorf("%s missed a %s: %+v", kind, name, got)
				}
			})
		}
	}
}

func TestAnAuditFindsTransfersMadeByHalf(t *testing.T) {
	for torn, want := range map[bool]error{false: nil, true: ErrWrongData} {
		synctest.Test(t, func(t *testing.T) {
			w, store := loaded(t, Transfer)
			store.torn = torn
			var result Result
			err := w.Audited(t.Context(), store, func() error { result = w.Run(t.Context(), store); return nil })
			if !errors.Is(err, want) || result.Errors > 0 {
				t.Errorf("torn is %v: got %v after %+v, want %v", torn, err, result, want)
			}
		})
	}
}

func TestTransfersKeptApartNeverStayInOnePart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, store := loaded(t, Transfer)
		w.Apart = w.Data.Keys / 3
		w.Run(t.Context(), store)
		part := func(key string) int {
			at, _ := slices.BinarySearch(w.Data.Boundaries(3), key+"\x00")
			return at
		}
		pairs := map[[2]int]bool{}
		for _, keys := range store.updated {
			pairs[[2]int{part(keys[0]), part(keys[1])}] = true
		}
		if want := map[[2]int]bool{{0, 1}: true, {0, 2}: true, {1, 0}: true, {1, 2}: true, {2, 0}: true, {2, 1}: true}; !maps.Equal(pairs, want) {
			t.Errorf("transfers went between the parts %v, want %v", pairs, want)
		}
	})
}

func TestAPauseIsMeasuredInFullPastTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, store := loaded(t, Put)
		time.AfterFunc(w.Duration/2, func() { store.freeze(2 * time.Second) })
		if got := w.Run(t.Context(), store); got.LongestPause.Round(10*time.Millisecond) != 2*time.Second || got.Errors != 0 {
			t.Errorf("got %+v, want a pause of 2s and no errors", got)
		}
	})
}

func TestCallsEndAtTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, store := loaded(t, Put)
		w.Duration = time.Minute
		store.freeze(time.Hour)
		if got := w.Run(t.Context(), store); got.Elapsed != w.Timeout || got.Errors != int64(w.Callers) {
			t.Errorf("got %+v, want one error for each caller after %v", got, w.Timeout)
		}
		if err := w.Load(t.Context(), store); !errors.Is(err, errStalled) {
			t.Errorf("loading gave %v, want it to give up", err)
		}
	})
}

func TestStandardKeys(t *testing.T) {
	want := []string{"bench/k/00066666", "bench/k/00133333"}
	if got := Standard().Boundaries(3); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestValidateNamesTheFault(t *testing.T) {
	for want, spoil := range map[string]func(*Workload){
		"no workload":  func(w *Workload) { w.Kind = "delete" },
		"distribution": func(w *Workload) { w.Distribution = "normal" },
		"callers":      func(w *Workload) { w.Callers = 0 },
		"duration":     func(w *Workload) { w.Duration = 0 },
		"keys":         func(w *Workload) { w.Data.Keys = 0 },
		"transfers":    func(w *Workload) { w.Kind, w.Data.Keys = Transfer, 1 },
		"checksum":     func(w *Workload) { w.Data.ValueBytes = 1 },
		"4 MiB":        func(w *Workload) { w.Data.ValueBytes = 5 << 20 },
	} {
		w := Workload{Kind: Put, Data: Standard(), Callers: 1, Duration: time.Second}
		spoil(&w)
		if err := w.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
}

type nullStore struct{ Store }

func (nullStore) Put(context.Context, string, []byte) error { return nil }

// BenchmarkDriver shows what the driver itself adds to a put.
func BenchmarkDriver(b *testing.B) {
	c := newCaller(0, nullStore{}, Standard(), newLatencies())
	c.start = time.Now()
	p := Workload{Kind: Put, Data: Standard()}.plan()
	for b.Loop() {
		c.record(c.call(b.Context(), p))
	}
}

func TestDuringLastsAsLongAsItsEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, store := loaded(t, Put)
		failure := errors.New("the event failed")
		result, err := w.During(t.Context(), store, func() error {
			time.Sleep(2*time.Second - time.Microsecond)
			return failure
		})
		if !errors.Is(err, failure) || result.Elapsed != 2*time.Second || result.Calls != 2000*int64(w.Callers) {
			t.Errorf("got %+v and %v, want two seconds of calls and the event's error", result, err)
		}
	})
}

func TestVerifyWantsEveryKeptKeyAndNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, store := loaded(t, Put)
		want := func(step int, wanted error) {
			t.Helper()
			if err := w.Data.Verify(t.Context(), store, step); !errors.Is(err, wanted) {
				t.Errorf("with %d keys and a step of %d: got %v, want %v", len(store.values), step, err, wanted)
			}
		}
		want(1, nil)
		want(10, ErrWrongData)
		maps.DeleteFunc(store.values, func(key string, _ []byte) bool { return !strings.HasSuffix(key, "0") })
		want(10, nil)
		delete(store.values, w.Data.Key(110))
		want(10, ErrWrongData)
	})
}
