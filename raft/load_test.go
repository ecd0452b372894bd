package raft

import "testing"

func TestALargeEntryIsNotAddedToAFullLoad(t *testing.T) {
	const window = 16 << 10
	saved := Saved{HardState: HardState{Term: 1}}
	for i, size := range []int{window / 2, window / 3, 2 * window, 10} {
		saved.Entries = append(saved.Entries, Entry{Index: Index(i + 1), Term: 1, Data: make([]byte, size)})
	}
	r := &Raft{cfg: &Config{WindowBytes: window, MessageBytes: window / 16, PatienceTicks: 1}, log: newLog(saved)}
	r.log.released = r.log.last().Index
	f := &progress{mode: replicating, next: 1}
	for _, want := range []int{2, 1, 1} {
		r.replicate(f)
		if got := len(r.out.loads[len(r.out.loads)-1].Entries); got != want {
			t.Fatalf("the load after entry %d has %d entries, want %d", f.match, got, want)
		}
		f.match, f.loadTicks = f.next-1, 0
	}
}
