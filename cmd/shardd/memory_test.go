package main

import (
	"io/fs"
	"math"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestTheHardLimitIsTheLesserOfTheCgroupsAndTheMachines(t *testing.T) {
	const machine = 8 << 30
	failing := func(err error) memlimit.Provider { return func() (uint64, error) { return 0, err } }
	for name, test := range map[string]struct {
		cgroup memlimit.Provider
		want   int64
		logged int
	}{
		"a small cgroup":          {memlimit.Limit(384 << 20), 384 << 20, 0},
		"one beyond an int64":     {memlimit.Limit(math.MaxUint64), machine, 0},
		"one without a limit":     {failing(memlimit.ErrNoLimit), machine, 0},
		"no cgroup":               {failing(memlimit.ErrNoCgroup), machine, 0},
		"a system without them":   {failing(memlimit.ErrCgroupsNotSupported), machine, 0},
		"one that cannot be read": {failing(fs.ErrPermission), machine, 1},
	} {
		core, logs := observer.New(zap.InfoLevel)
		if got := memoryLimitsFrom(zap.New(core), test.cgroup, memlimit.Limit(machine)); got.hard != test.want || logs.Len() != test.logged {
			t.Errorf("%s: the limit is %d, want %d; the log has %v", name, got.hard, test.want, logs.All())
		}
	}
}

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
