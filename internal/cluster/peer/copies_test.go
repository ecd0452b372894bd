package peer

import (
	"errors"
	"testing"

	"github.com/shardd/shardd/internal/wire"
)

// restarted is the next run of a store whose log has by then been synced so many times.
func restarted(run *wire.NodeInfo, syncs uint64) *wire.NodeInfo { return next(run, syncs, false) }

// torn is the same for a store whose log ends in damage.
func torn(run *wire.NodeInfo, syncs uint64) *wire.NodeInfo { return next(run, syncs, true) }

func next(run *wire.NodeInfo, syncs uint64, inDoubt bool) *wire.NodeInfo {
	identity := &wire.Identity{Incarnation: run.Incarnation, Starts: run.Starts}
	CountStart(identity, syncs, inDoubt)
	return &wire.NodeInfo{StoreId: "store", Incarnation: identity.Incarnation, Starts: identity.Starts}
}

func restartedOften(run *wire.NodeInfo, syncs uint64) *wire.NodeInfo {
	for range 2 * maxStarts {
		run = restarted(run, syncs)
	}
	return run
}

func TestOnlyARunThatCarriesOnFromWhatWasSeenPasses(t *testing.T) {
	first := restarted(&wire.NodeInfo{}, 0)
	second := restarted(first, 10)
	detector := NewCopyDetector(nil)
	if err := errors.Join(detector.Observe(first, 10), detector.Observe(second, 20), detector.Observe(second, 15)); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		run  *wire.NodeInfo
		want error
	}{
		"the same run":                            {second, nil},
		"a restart":                               {restarted(second, 20), nil},
		"a restart after syncs that nobody saw":   {restarted(second, 25), nil},
		"more restarts than a store remembers":    {restartedOften(second, 20), nil},
		"a run that has been replaced":            {first, errSuperseded},
		"a twin":                                  {restarted(first, 10), errSuperseded},
		"a twin that has restarted":               {restarted(restarted(first, 10), 99), errSuperseded},
		"a copy from one sync ago":                {restarted(second, 19), errRolledBack},
		"an old copy that has made up the number": {restarted(restarted(second, 19), 99), errRolledBack},
		"an old copy that restarts in a loop":     {restartedOften(first, 10), errRolledBack},
		"a torn log":                              {torn(second, 12), nil},
		"a torn log, and a restart since":         {restarted(torn(second, 12), 13), nil},
		"a torn log that lost the start":          {torn(first, 10), nil},
		"a torn copy from an earlier run":         {torn(first, 9), errSuperseded},
		"an old copy that is torn later":          {torn(restarted(second, 19), 99), errRolledBack},
	} {
		// The detector may have been restarted too.
		for _, w := range []*CopyDetector{detector, NewCopyDetector(detector.Progress())} {
			if got := w.Check(c.run); !errors.Is(got, c.want) {
				t.Errorf("%s: got %v, want %v", name, got, c.want)
			}
		}
	}
}

func TestTheFirstTwinToSendAFrameShutsOutTheOther(t *testing.T) {
	original := restarted(&wire.NodeInfo{}, 0)
	twin, detector := restarted(original, 5), NewCopyDetector(nil)
	if err := errors.Join(detector.Observe(original, 5), detector.Check(twin), detector.Observe(original, 5), detector.Observe(twin, 5)); err != nil {
		t.Fatal(err)
	}
	if err := detector.Observe(original, 6); !errors.Is(err, errSuperseded) {
		t.Errorf("the original's next frame got %v", err)
	}
}
