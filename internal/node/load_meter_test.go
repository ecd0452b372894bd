package node

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/requests"
)

// metered is a meter after some windows of 10,000 calls each.
func metered(t *testing.T, key func(call int) int) *meter {
	m, random := &meter{stride: 1}, rand.New(rand.NewPCG(1, 0))
	for range 8 {
		for first := 0; first < 10_000; first += 100 {
			m.count(100, func(i int) []byte { return fmt.Appendf(nil, "%03d", key(first+i)) }, random)
		}
		if len(m.samples) >= 2*sampledKeys {
			t.Fatalf("the meter keeps %d samples", len(m.samples))
		}
		m.closeWindow(time.Second)
	}
	return m
}

func TestEvenLoadHasAMiddleAndNoHottestKey(t *testing.T) {
	m := metered(t, func(call int) int { return call % 1000 })
	if middle, _ := m.middle(); middle < "350" || middle > "650" || m.hottest() != "" || m.load() < 9900 || m.load() > 10_000 {
		t.Errorf("the middle is %q, the hottest key %q and the load %d", middle, m.hottest(), m.load())
	}
}

func TestOneHotKeyHasNoMiddle(t *testing.T) {
	m := metered(t, func(call int) int {
		if call%10 == 0 {
			return call % 1000
		}
		return 500
	})
	if middle, found := m.middle(); found || m.hottest() != "500" {
		t.Errorf("the middle is %q and the hottest key %q", middle, m.hottest())
	}
}

func TestTwoKeysInTurnAreDividedBetweenThem(t *testing.T) {
	if middle, _ := metered(t, func(call int) int { return call % 2 }).middle(); middle != "001" {
		t.Errorf("the middle is %q", middle)
	}
}

func TestTheMiddleIsTheShortestSeparator(t *testing.T) {
	if middle, _ := metered(t, func(call int) int { return 123 + call%2*333 }).middle(); middle != "4" {
		t.Errorf("the middle of 123 and 456 is %q", middle)
	}
}

func TestAnIdleShardLosesItsMeter(t *testing.T) {
	r := newRig(t)
	for range 10 {
		r.put("a", "")
	}
	if r.wait(5 * meterWindow); r.holder("a").meter != nil {
		t.Errorf("the meter is still there: %+v", r.holder("a").meter)
	}
}

func TestSamplesAreNoLongerThanKeys(t *testing.T) {
	r := newRig(t)
	r.do("a", requests.Scan(&api.ScanPage{Start: make([]byte, meta.MaxValueBytes)}))
	if sample := r.holder("a").meter.samples[0]; len(sample) > meta.MaxKeyBytes {
		t.Errorf("a sample has %d bytes", len(sample))
	}
}

func TestOneCallASecondIsALoadUntilItStops(t *testing.T) {
	m := &meter{stride: 1}
	for window, calls := range []int{1, 1, 1, 0} {
		m.calls = calls
		if m.closeWindow(meterWindow + 20*time.Millisecond); m.load() != calls {
			t.Errorf("window %d, of %d calls, gives a load of %d", window, calls, m.load())
		}
	}
}
