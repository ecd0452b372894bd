package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
	"github.com/shardd/shardd/store"
)

func defaultHistory(s *scenario) {
	defaults := config.DefaultSettings()
	s.Settings.History, s.Settings.HistoryMax = defaults.History(), defaults.HistoryMax()
}

// surplusUntil gives a story a short history, and a surplus beyond it.
func surplusUntil(most time.Duration) func(*scenario) {
	return func(s *scenario) { s.Settings.History, s.Settings.HistoryMax = pinnableHistory, most }
}

// revisionAgo asks a node which revision the cluster had so long ago.
func (s *script) revisionAgo(on meta.NodeID, ago time.Duration) meta.Revision {
	found := s.node(on).process.node.RevisionAt(&api.RevisionAtRequest{Ago: ago.Microseconds()})
	s.expect(found.Certainty != api.RevisionAtResponse_UNKNOWN, "%v knows the revision of %v ago, not: %s", on, ago, found.Unknown)
	return meta.Revision(found.Revision)
}

// rewind plans and commits as the Go client does, a page at a time.
func (s *script) rewind(keys meta.Range, to meta.Revision) {
	from := s.put("the present", "")
	for more := true; more; {
		op := &router.PageOp{Request: &api.ScanPage{
			Start: []byte(keys.Start), End: []byte(keys.End), Revision: int64(from), Diff: &api.Diff{Since: int64(to), Before: true},
		}}
		s.await(s.beginOrder(s.user, &router.Call{Op: op}, "DIFF from %q since %d", keys.Start, to))
		if t := kv.UndoTransaction(kv.PlanUndos(op.Result.Diffs, trueTime(s.now)), from); t != nil {
			s.await(s.beginCommit(s.user, t, from))
		}
		keys.Start, more = string(op.Result.Resume), op.Result.More
	}
}

func (s *script) remove(key string) {
	s.await(s.beginCall(s.user, key, &router.Change{Kind: api.Write_DELETE}))
}

func TestStoryAPrefixDeletedTwentyMinutesAgoComesBack(t *testing.T) {
	play(t, 3, func(s *script) {
		keys := []string{"users/ada", "users/bob", "users/zoe"}
		for _, key := range keys {
			s.put(key, "of "+key)
		}
		s.advance(time.Minute)
		for _, key := range keys {
			s.remove(key)
		}
		s.put("users/new", "made since")
		s.split("users/m")
		for minute := range 20 {
			s.put("visits", fmt.Sprint(minute))
			s.advance(time.Minute)
			if minute == 10 {
				s.restart(n1, n2, n3)
			}
		}
		s.rewind(meta.Prefix("users/"), s.revisionAgo(n2, 20*time.Minute+30*time.Second))
		for _, key := range keys {
			s.expectValue(key, "of "+key)
		}
		s.expectValue("users/new", "")
		s.expectValue("visits", "19")
	}, defaultHistory)
}

func TestStoryAnIdleShardsSurplusEndsAtHistoryMax(t *testing.T) {
	play(t, 3, func(s *script) {
		old := s.put("k", "old")
		s.put("k", "new")
		s.advance(19 * time.Second)
		s.expect(s.readAt(old), "the surplus is there")
		s.advance(3 * time.Second)
		s.expect(!s.readAt(old), "the surplus has gone")
	}, surplusUntil(20*time.Second))
}

func TestStoryTheSurplusGivesWayToAFollowersDiskFromItsOldestEnd(t *testing.T) {
	play(t, 3, func(s *script) {
		const reserve, valueBytes = 64 << 10, 8 << 10
		setFree := func(bytes int64) {
			s.node(n3).reading = &store.Space{Free: bytes, Reserve: reserve, Capacity: 1 << 30}
			s.node(n3).process.gauge()
			s.advance(3 * time.Second)
		}
		s.cleanups = append(s.cleanups, func() { s.node(n3).reading = nil })
		var written []meta.Revision
		for range 10 {
			written = append(written, s.put("k", strings.Repeat("v", valueBytes)))
			s.advance(3 * time.Second)
		}
		s.expect(s.readAt(written[0]), "all the history is there while there is room")
		setFree(2*reserve + 4*valueBytes)
		s.expect(!s.readAt(written[3]) && s.readAt(written[7]), "the newer part of the surplus alone")

		setFree(3 * reserve / 2)
		s.expect(!s.readAt(written[8]), "no surplus on a disk that is short of space")
		recent := s.put("k", "recent")
		s.put("k", "newest")
		s.advance(pinnableHistory * 3 / 4)
		s.expect(s.readAt(recent), "the history setting holds all the same")
	}, surplusUntil(time.Hour))
}

func TestStoryATimeFindsItsRevisionThoughRevisionsAreAYearAhead(t *testing.T) {
	for name, correct := range map[string]func(*script){
		"at a restart":  func(s *script) { s.restartAllAt(0) },
		"while it runs": func(s *script) { s.cluster.leap(-year, s.cluster.machines) },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 3, func(s *script) {
				var written []meta.Revision
				var at []time.Duration
				write := func() {
					for range 3 {
						written, at = append(written, s.put("k", fmt.Sprint(len(at)))), append(at, s.now)
						s.advance(10 * time.Second)
					}
				}
				s.restartAllAt(year)
				write()
				s.put("last", "") // An outage whose length no clock shows is taken to have begun and ended at the last write.
				correct(s)
				s.advance(10 * time.Second)
				write()
				for i := range len(written) - 1 {
					found := s.revisionAgo(n2, s.now-at[i]-5*time.Second)
					s.expect(written[i] <= found && found < written[i+1], "a revision between write %d of %v and the next, not %d", i, written, found)
				}
			})
		})
	}
}

func TestStoryTheSurplusHoldsTheDeletionOfEverythingThroughARestartAndNoMore(t *testing.T) {
	play(t, 3, func(s *script) {
		const keys = 8
		value := strings.Repeat("v", 4<<10)
		var full meta.Revision
		for i := range keys {
			full = s.put(fmt.Sprint("k", i), value)
		}
		s.advance(3 * time.Second)
		for i := range keys {
			s.remove(fmt.Sprint("k", i))
		}
		s.advance(3 * time.Second)
		s.restart(n1, n2, n3)
		s.advance(pinGrace + 2*pinnableHistory)
		s.expect(s.readAt(full), "as much surplus as the peak of the live data")
		s.outgrowSurplus(full, keys, value)
	}, surplusUntil(time.Hour), func(s *scenario) { s.Limits.SurplusBytes = 1 << 10 })
}

// outgrowSurplus overwrites one key until the history from a revision no longer fits.
func (s *script) outgrowSurplus(old meta.Revision, times int, value string) {
	var written []meta.Revision
	for range times {
		written = append(written, s.put("hot", value))
		s.advance(time.Second)
	}
	s.advance(3 * pinnableHistory)
	s.expect(!s.readAt(old) && s.readAt(written[times/2]), "the oldest surplus has made room for the newer")
}
