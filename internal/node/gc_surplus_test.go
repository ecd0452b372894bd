package node

import (
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

func TestTheCutoffDropsTheOldestSurplusUntilTheRestFits(t *testing.T) {
	const now = meta.Time(1 << 50)
	var surplus surplusByAge
	for _, age := range []time.Duration{time.Hour, 0, 20 * time.Hour, time.Minute} {
		surplus.add(age, now.Add(-age), 100)
	}
	for budget, want := range map[int64]meta.Time{
		400: 0, 399: now.Add(-20 * time.Hour), 200: now.Add(-time.Hour), 199: now.Add(-time.Minute), 0: now,
	} {
		if got := surplus.cutoffFor(budget); got != want {
			t.Errorf("a budget of %d gives the cutoff %d, want %d", budget, got, want)
		}
	}
}
