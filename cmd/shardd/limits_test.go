package main

import "testing"

func TestTheBudgetFitsTheLimits(t *testing.T) {
	const mib = 1 << 20
	soft := func(hard, soft int64) memoryLimits { return memoryLimits{hard: hard, soft: soft, softSet: true} }
	for name, test := range map[string]struct {
		limits memoryLimits
		wanted int64
		chosen bool
		want   memoryPlan
	}{
		"no limit":                 {memoryLimits{hard: unlimited}, 1024 * mib, false, memoryPlan{1024 * mib, 1024 * mib, false}},
		"a small cgroup":           {memoryLimits{hard: 384 * mib}, 1024 * mib, false, memoryPlan{256 * mib, 256 * mib, false}},
		"a tiny cgroup":            {memoryLimits{hard: 64 * mib}, 1024 * mib, false, memoryPlan{64 * mib, 56 * mib, false}},
		"a choice that fits":       {memoryLimits{hard: 800 * mib}, 700 * mib, true, memoryPlan{700 * mib, 700 * mib, false}},
		"a choice that does not":   {memoryLimits{hard: 800 * mib}, 4096 * mib, true, memoryPlan{700 * mib, 700 * mib, true}},
		"a choice that is refused": {memoryLimits{hard: unlimited}, mib, true, memoryPlan{mib, mib, false}},
		"a low GOMEMLIMIT":         {soft(unlimited, 300*mib), 1024 * mib, false, memoryPlan{300 * mib, 300 * mib, false}},
		"a choice above that":      {soft(unlimited, 300*mib), 512 * mib, true, memoryPlan{300 * mib, 300 * mib, true}},
		"a high GOMEMLIMIT":        {soft(unlimited, 4096*mib), 1024 * mib, false, memoryPlan{1024 * mib, 4096 * mib, false}},
		"one above the cgroup's":   {soft(384*mib, 4096*mib), 1024 * mib, false, memoryPlan{256 * mib, 336 * mib, false}},
	} {
		if got := test.limits.plan(test.wanted, test.chosen); got != test.want {
			t.Errorf("%s: the plan is %+v, want %+v", name, got, test.want)
		}
	}
}
