package activity

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/test/expect"
)

func usageOf(t *testing.T, m *Meter, request *api.TopRequest) *api.TopResponse {
	top, err := m.Usage(t.Context(), request)
	expect.NoError(t, err)
	return top
}

func callsOf(t *api.UsageTable, name string) int64 {
	for _, row := range t.Rows {
		if string(row.Name) == name {
			return row.Calls
		}
	}
	return 0
}

func TestPrefixes(t *testing.T) {
	for key, want := range map[string][3]string{
		"a/b/c/d/e": {"a/", "a/b/", "a/b/c/"},
		"/a/b":      {"/a/", "/a/", "/a/"},
		"a:1/b":     {"a:", "a:1/", "a:1/"},
		"user123":   {"user", "user", "user"},
		"plain":     {"plain", "plain", "plain"},
		"42":        {},
	} {
		if got := [3]string{prefixOf(key, 1), prefixOf(key, 2), prefixOf(key, 3)}; got != want {
			t.Errorf("the prefixes of %q are %q, want %q", key, got, want)
		}
	}
}

func TestATableKeepsItsHeavyNamesAmongAnyNumber(t *testing.T) {
	var counted table
	random, heavy := rand.New(rand.NewPCG(1, 2)), int64(0)
	const light = 100_000
	for i := range light {
		counted.add(fmt.Sprint(i, strings.Repeat("x", 200)), Usage{Calls: 1})
		if i > light/2 && random.IntN(10) == 0 { // It comes when the table has long been full.
			counted.add("heavy", Usage{Calls: 1})
			heavy++
		}
		if len(counted.rows) > maxRows {
			t.Fatalf("the table has %d rows", len(counted.rows))
		}
	}
	var all sum
	all.addTable(&counted)
	got := Leading(all.proto(), api.TopRequest_CALLS, 1)
	if calls := callsOf(got, "heavy"); calls < heavy*99/100 || calls > heavy || calls+got.Others.Calls != light+heavy {
		t.Errorf("the table is %v, want %d heavy calls and %d others", got, heavy, light)
	}
}

func TestTheMeterForgetsAndSamples(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMeter()
		m.Count(Caller{User: "early", Address: "[::1]:5"}, Usage{Calls: 7})
		time.Sleep(30 * time.Second)
		if top := usageOf(t, m, &api.TopRequest{}); top.Total.Calls != 0 || top.SpanMs != 10_000 {
			t.Errorf("the last ten seconds have %v", top)
		}
		if top := usageOf(t, m, &api.TopRequest{Seconds: 60}); callsOf(top.Hosts, "::1") != 7 || top.SpanMs != 30_000 {
			t.Errorf("the last minute has %v", top)
		}
		time.Sleep(32 * time.Second) // The ring has come round to the first slot.

		const calls = 300_000
		sampled := 0
		for i := range calls {
			if weight := m.Sample(); weight > 0 {
				m.CountKey([]byte([]string{"a/", "b/", "b/"}[i%3]), Usage{Calls: weight})
				sampled++
			}
		}
		top := usageOf(t, m, &api.TopRequest{Seconds: 60})
		if a := callsOf(top.Prefixes, "a/"); top.Total.Calls != 0 || sampled > calls/50 || a < calls/3*6/10 || a > calls/3*14/10 {
			t.Errorf("%d samples gave %v", sampled, top)
		}
	})
}

func TestAFloodOfLinesIsCountedAndHidesNoOtherCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, lines := observer.New(zap.InfoLevel)
		log := NewLog(zap.New(out))
		defer log.Close()
		for port := range 1000 {
			log.Slow(Caller{User: "flood", Address: fmt.Sprint("10.0.0.1:", port)}, "KV.Get", nil, 1, SlowCall)
		}
		log.Slow(Caller{User: "quiet", Address: "10.0.0.1:1"}, "KV.Get", nil, 1, SlowCall)
		time.Sleep(reportPause + time.Second)
		all := lines.TakeAll()
		if len(all) != 5 || all[3].ContextMap()["user"] != "quiet" || all[4].ContextMap()["count"] != int64(997) {
			t.Fatalf("the log has %v", all)
		}

		for host := range 10_000 {
			log.Slow(Caller{Address: fmt.Sprint(host, ":1")}, "KV.Get", nil, 1, SlowCall)
		}
		if lines.Len() > slowLimits.all.burst || len(log.slow.sources) > maxSources+1 {
			t.Errorf("many callers left %d lines and %d sources", lines.Len(), len(log.slow.sources))
		}
	})
}

func TestCallersTextStaysShortAndPlain(t *testing.T) {
	out, lines := observer.New(zap.InfoLevel)
	NewLog(zap.New(out)).Refused(Caller{User: "a\x1b[2J\n\u202e"}, "KV.Get", strings.Repeat("x", 1<<20))
	if got := lines.All()[0].ContextMap(); got["user"] != `"a\x1b[2J\n\u202e"` || got["reason"] != strings.Repeat("x", maxTextBytes)+"…" {
		t.Errorf("the line has %.1000v", got)
	}
}

// BenchmarkCount is what a frame of one call costs a node.
func BenchmarkCount(b *testing.B) {
	m, key := NewMeter(), []byte("users/ada/name")
	b.ReportAllocs()
	for b.Loop() {
		usage := Usage{Calls: 1, BytesIn: 100, Wait: time.Millisecond}
		if weight := m.Sample(); weight > 0 {
			m.CountKey(key, usage.Times(weight))
		}
		m.Count(Caller{User: "billing", Address: "10.0.3.17:51234"}, usage)
	}
}
