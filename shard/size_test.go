package shard

import (
	"fmt"
	"strings"
	"testing"
)

func TestDivision(t *testing.T) {
	for _, c := range []struct {
		name string
		// Each letter of writes adds 100 bytes to the value of that key.
		writes string
		limit  int64
		want   string
	}{
		{"halves", "abcdef", 500, "[d]"},
		{"halves below the limit", "abcdef", 5000, "[d]"},
		{"thirds", "abcdef", 250, "[c e]"},
		{"a heavy first key", "aaaaab", 500, "[b]"},
		{"a heavy last key", "abbbbb", 500, "[b]"},
		{"one key", "aaaaaa", 100, "[]"},
		{"no key", "", 100, "[]"},
	} {
		r := newRig(t)
		for _, key := range c.writes {
			r.send(r.put(string(key), strings.Repeat("x", 100*strings.Count(c.writes, string(key))-1)))
		}
		for steps := 1; steps <= 7; steps++ {
			d := NewDivision(c.limit)
			for !d.Done {
				r.shards[0].Divide(d, steps)
			}
			if got := fmt.Sprintf("%s", d.Keys); got != c.want {
				t.Errorf("%s: in stretches of %d the keys are %s, want %s", c.name, steps, got, c.want)
			}
		}
	}
}

func TestWhatWasReplacedDoesNotMakeAShardSplit(t *testing.T) {
	r := newRig(t)
	for _, key := range "abababab" {
		r.store.Evict() // The put is then blind.
		r.send(r.put(string(key), strings.Repeat("x", 99)))
	}
	d, m := NewDivision(300), r.shards[0]
	for !d.Done {
		m.Divide(d, 1)
	}
	if len(d.Keys) > 0 || !d.Shrunk || m.State().LiveBytes() != 200 {
		t.Errorf("with %d live bytes, the division is %+v", m.State().LiveBytes(), d)
	}
}

func TestADivisionCutsAtTheShortestSeparator(t *testing.T) {
	r := newRig(t)
	for _, key := range []string{"sessions/A3F9", "sessions/K27C", "sessions/KX41", "sessions/Q88D"} {
		r.send(r.put(key, strings.Repeat("x", 99)))
	}
	d := NewDivision(400)
	for !d.Done {
		r.shards[0].Divide(d, 1)
	}
	if got := fmt.Sprintf("%s", d.Keys); got != "[sessions/KX]" {
		t.Errorf("the boundaries are %s", got)
	}
}
