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
	return meteredIn(t, meta.Range{}, func(call int) sample { return sampleKey(fmt.Appendf(nil, "%03d", key(call))) })
}

func meteredIn(t *testing.T, shard meta.Range, sampleOf func(call int) sample) *meter {
	m, random := &meter{stride: 1}, rand.New(rand.NewPCG(1, 0))
	for range 8 {
		for first := 0; first < 10_000; first += 100 {
			m.count(100, func(i int) sample { return sampleOf(first + i) }, random)
		}
		if len(m.samples) >= 2*sampledCalls {
			t.Fatalf("the meter keeps %d samples", len(m.samples))
		}
		m.closeWindow(time.Second, shard)
	}
	return m
}

func TestEvenLoadHasAMiddleAndNoHottestKey(t *testing.T) {
	m := metered(t, func(call int) int { return call % 1000 })
	if middle := m.shape.middle; middle < "350" || middle > "650" || m.shape.hottest != "" || m.load() < 9900 || m.load() > 10_000 {
		t.Errorf("the middle is %q, the hottest key %q and the load %d", middle, m.shape.hottest, m.load())
	}
}

func TestOneHotKeyHasNoMiddle(t *testing.T) {
	m := metered(t, func(call int) int {
		if call%10 == 0 {
			return call % 1000
		}
		return 500
	})
	if middle := m.shape.middle; middle != "" || m.shape.hottest != "500" {
		t.Errorf("the middle is %q and the hottest key %q", middle, m.shape.hottest)
	}
}

func TestTwoKeysInTurnAreDividedBetweenThem(t *testing.T) {
	if middle := metered(t, func(call int) int { return call % 2 }).shape.middle; middle != "001" {
		t.Errorf("the middle is %q", middle)
	}
}

func TestTheMiddleIsTheShortestSeparator(t *testing.T) {
	if middle := metered(t, func(call int) int { return 123 + call%2*333 }).shape.middle; middle != "4" {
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
	if sample := r.holder("a").meter.samples[0].keys.Start; len(sample) > meta.MaxKeyBytes {
		t.Errorf("a sample has %d bytes", len(sample))
	}
}

func TestOneCallASecondIsALoadUntilItStops(t *testing.T) {
	m := &meter{stride: 1}
	for window, calls := range []int{1, 1, 1, 0} {
		m.calls = calls
		if m.closeWindow(meterWindow+20*time.Millisecond, meta.Range{}); m.load() != calls {
			t.Errorf("window %d, of %d calls, gives a load of %d", window, calls, m.load())
		}
	}
}

// move is a transaction that deletes one key and puts another.
func move(from, to string) sample {
	txn := &api.Transaction{Then: []*api.Write{{Kind: api.Write_DELETE, Key: []byte(from)}, {Key: []byte(to)}}}
	meta.SortTransaction(txn)
	return sampleWrite(&api.Write{Kind: api.Write_TRANSACT, Transaction: txn})
}

func TestNoBoundaryIsOfferedThatCutsManyTransactions(t *testing.T) {
	for _, reads := range []int{1, 10} {
		m := meteredIn(t, meta.Range{}, func(call int) sample {
			key := fmt.Sprintf("%03d", call%997)
			if call%(reads+1) > 0 {
				return sampleKey([]byte("todo/" + key))
			}
			return move("todo/"+key, "done/"+key)
		})
		if m.divisible() || m.shape.crossing != 0 {
			t.Errorf("with %d reads to a transaction, the shape is %+v", reads, m.shape)
		}
	}
}

func TestTransactionsThatKeepToTheirOwnPrefixesAreDividedBetweenThose(t *testing.T) {
	m := meteredIn(t, meta.Range{}, func(call int) sample {
		return move(fmt.Sprintf("%d/todo/%d", call%3, call), fmt.Sprintf("%d/done/%d", call%3, call))
	})
	if middle := m.shape.middle; !m.divisible() || middle != "1" && middle != "2" {
		t.Errorf("the middle is %q", middle)
	}
}

func TestAScanCountsAsFarAsItWent(t *testing.T) {
	rows := []*api.KeyValue{{Key: []byte("m")}}
	for name, c := range map[string]struct {
		scan *api.ScanPage
		page *api.Page
		want meta.Range
	}{
		"to its end":          {&api.ScanPage{Start: []byte("a"), End: []byte("z")}, &api.Page{Rows: rows}, meta.Range{Start: "a", End: "z"}},
		"to its limit":        {&api.ScanPage{Start: []byte("a"), Limit: 1}, &api.Page{Rows: rows}, meta.Range{Start: "a", End: "m\x00"}},
		"back to its limit":   {&api.ScanPage{End: []byte("z"), Limit: 1, Reverse: true}, &api.Page{Rows: rows}, meta.Range{Start: "m", End: "z"}},
		"into the next shard": {&api.ScanPage{Start: []byte("a")}, &api.Page{More: true, Resume: []byte("p")}, meta.Range{Start: "a", End: "p\x00"}},
	} {
		if got := sampleScan(c.scan, c.page).keys; got != c.want {
			t.Errorf("a scan %s counts for %v, not %v", name, got, c.want)
		}
	}
}

func TestScansOfOnePrefixAreNotCut(t *testing.T) {
	m := meteredIn(t, meta.Range{}, func(call int) sample {
		if call%4 == 0 {
			return sampleScan(&api.ScanPage{Start: []byte("a/"), End: []byte("a0")}, &api.Page{})
		}
		return sampleKey(fmt.Appendf(nil, "a/%03d", call%997))
	})
	if m.shape.middle != "" {
		t.Errorf("the middle is %q", m.shape.middle)
	}
}

func TestTransactionsThatLeaveTheShardAreCountedWithTheirReach(t *testing.T) {
	m := meteredIn(t, meta.Range{End: "m"}, func(call int) sample {
		if call%2 == 0 {
			return sampleKey([]byte("done/1"))
		}
		return move("todo/1", "done/1")
	})
	// Half of 10,000 calls a second have two operations each.
	if want := (meta.Range{Start: "done/1", End: "todo/1\x00"}); m.shape.reach != want || m.shape.crossing < 7000 || m.shape.crossing > 13_000 {
		t.Errorf("the shape is %+v", m.shape)
	}
}
