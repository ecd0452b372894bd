package sim

import (
	"cmp"
	"slices"
)

// checkLocks wants one holder at a time, each with a higher fence than the last. It also wants no waiter served before
// one that already had its place, as long as that one kept in touch with a leader that stayed the same.
func checkLocks(waits []*lockRecord, stats Stats) {
	holders := slices.DeleteFunc(slices.Clone(waits), func(r *lockRecord) bool { return r.fence == 0 })
	slices.SortFunc(holders, func(a, b *lockRecord) int { return cmp.Compare(a.taken, b.taken) })
	stats[LocksTaken] += len(holders)
	for i, later := range holders {
		if i > 0 && (holders[i-1].left > later.taken || holders[i-1].fence >= later.fence) {
			failf("two held the lock at once, or its fence did not rise:\n  %v\n  %v", holders[i-1], later)
		}
		for _, earlier := range holders {
			waiting := earlier.queued < later.began && later.began < earlier.taken
			if !waiting || earlier.stalled || earlier.disturbedBefore != later.disturbedAfter {
				continue
			}
			stats[WaitersInLine]++
			if later.fence < earlier.fence {
				failf("%v\n  was served before %v", later, earlier)
			}
		}
	}
}
