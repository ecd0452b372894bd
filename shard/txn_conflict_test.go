package shard

import (
	"bytes"
	"errors"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

func attemptOf(name byte, firstSent int64) *api.Attempt {
	return &api.Attempt{Id: bytes.Repeat([]byte{name}, len(meta.AttemptID{})), PrimaryKey: []byte("a"), Deadline: 1 << 40, FirstSentUptime: firstSent}
}

func putting(key string) *api.Transaction {
	return &api.Transaction{Then: []*api.Write{{Key: []byte(key), Value: []byte("new")}}}
}

func (r *rig) step(kind api.Write_Kind, attempt *api.Attempt, part *api.Transaction) *api.Write {
	return r.number(&api.Write{Kind: kind, Key: []byte("k"), Attempt: attempt, Transaction: part})
}

func TestOnlyAnAttemptOlderThanAllInItsWayWaits(t *testing.T) {
	comparing := &api.Transaction{Conditions: []*api.Condition{{Key: []byte("k"), Revision: new(int64(0))}}}
	scanning := &api.Transaction{Scanned: []*api.Span{{Start: []byte("j"), End: []byte("l")}}}
	for name, c := range map[string]struct{ held, wanted *api.Transaction }{
		"write, write": {putting("k"), putting("k")},
		"write, test":  {putting("k"), comparing},
		"write, scan":  {putting("k"), scanning},
		"test, write":  {comparing, putting("k")},
		"scan, write":  {scanning, putting("k")},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.expect(r.step(api.Write_PREPARE, attemptOf('e', 1), putting("z")), api.Outcome_OK) // It is in nobody's way.
			r.expect(r.step(api.Write_PREPARE, attemptOf('m', 20), c.held), api.Outcome_OK)
			r.reopen()
			for i, attempt := range []*api.Attempt{attemptOf('b', 21), attemptOf('n', 20), attemptOf('l', 20), attemptOf('x', 19)} {
				waits := i >= 2
				attempt.Origin = &api.Origin{Session: attempt.Id, Write: &api.OriginWrite{Sequence: 1}}
				for _, kind := range []api.Write_Kind{api.Write_PREPARE, api.Write_DECIDE} {
					if got := r.expect(r.step(kind, attempt, c.wanted), api.Outcome_LOCKED); got.verdict.GetOldest() != waits {
						t.Errorf("%v of %c, first sent at %d, is told %v", kind, attempt.Id[0], attempt.FirstSentUptime, got.verdict)
					}
				}
			}
		})
	}
}

func TestAReservationKeepsYoungerAttemptsOffAndNobodyElse(t *testing.T) {
	r := newRig(t)
	oldest, holder, rival := attemptOf('e', 1), attemptOf('h', 3), attemptOf('r', 2)
	release := func(attempt *api.Attempt, commit meta.Revision) {
		attempt.Prepared, attempt.Commit = []*api.Span{meta.Only("k").Proto()}, int64(commit)
		r.expect(r.step(api.Write_RESOLVE, attempt, nil), api.Outcome_OK)
	}
	r.expect(r.step(api.Write_PREPARE, holder, putting("k")), api.Outcome_OK)
	r.expect(r.step(api.Write_PREPARE, oldest, putting("k")), api.Outcome_LOCKED)
	r.split("j")
	r.reopen()
	r.expect(r.step(api.Write_PREPARE, oldest, putting("k")), api.Outcome_LOCKED) // Replaces a stored reservation.
	release(holder, 0)

	if got := r.expect(r.step(api.Write_PREPARE, rival, putting("k")), api.Outcome_LOCKED); got.verdict.GetOldest() {
		t.Fatal("a younger attempt was told to wait")
	}
	r.expect(r.step(api.Write_PREPARE, attemptOf('o', 4), putting("other")), api.Outcome_OK)
	r.expect(r.put("k", "old"), api.Outcome_OK)

	release(oldest, r.now)
	r.reopen()
	r.expectValue("k", "old")
	r.expect(r.step(api.Write_PREPARE, rival, putting("k")), api.Outcome_OK)
}

func TestFreshReadOutlastsTheHistoryWhileItWaits(t *testing.T) {
	r := newRig(t)
	m, reading := r.shards[0], &Reading{}
	read := func() ([]*api.Result, error) {
		defer m.ReleaseFiles()
		_, results, err := m.Read(&api.Read{Keys: [][]byte{[]byte("k")}, Fresh: true}, reading, 1)
		return results, err
	}
	// It waits for the lock that it finds, and then for one that was taken before it chose its revision.
	var holder *api.Attempt
	release := func() {
		holder.Prepared, holder.Commit = []*api.Span{meta.Only("k").Proto()}, int64(r.now+1)
		r.now++
		r.expect(r.step(api.Write_RESOLVE, holder, nil), api.Outcome_OK)
	}
	for _, name := range []byte("xy") {
		if holder != nil {
			release()
		}
		holder = attemptOf(name, 1)
		r.expect(r.step(api.Write_PREPARE, holder, putting("k")), api.Outcome_OK)
		if _, err := read(); !errors.Is(err, ErrWait) {
			t.Fatalf("the read of a locked key gave %v", err)
		}
	}
	release()
	r.gcThreshold = r.now
	r.expect(r.put("other", ""), api.Outcome_OK)
	if results, err := read(); err != nil || results[0].Revision != holder.Commit {
		t.Fatalf("the read gave %v and %v, want revision %d", results, err, holder.Commit)
	}
}

func TestOnlyAWritersLockHoldsUpARenewal(t *testing.T) {
	for held, want := range map[*api.Transaction]api.Outcome{
		{Conditions: []*api.Condition{{Key: []byte("k"), Value: []byte("v")}}}:             api.Outcome_OK,
		{Scanned: []*api.Span{{Start: []byte("j"), End: []byte("l")}}, ReadRevision: 2000}: api.Outcome_OK,
		putting("k"): api.Outcome_LOCKED,
	} {
		r := newRig(t)
		r.expect(r.number(&api.Write{Key: []byte("k"), Value: []byte("v"), Ttl: 100}), api.Outcome_OK)
		r.expect(r.step(api.Write_PREPARE, attemptOf('x', 1), held), api.Outcome_OK)
		r.expect(r.put("k", "other"), api.Outcome_LOCKED)
		r.expect(r.number(&api.Write{Kind: api.Write_RENEW, Key: []byte("k")}), want)
	}
}

func TestDecisionFollowsItsPrimaryKey(t *testing.T) {
	r := newRig(t)
	attempt := attemptOf('d', 1)
	attempt.PrimaryKey, attempt.Prepared = []byte("k"), []*api.Span{meta.Only("z").Proto()}
	attempt.Origin = &api.Origin{Session: attempt.Id, Write: &api.OriginWrite{Sequence: 1}}
	commit := r.expect(r.step(api.Write_DECIDE, attempt, putting("k")), api.Outcome_OK).revision
	for _, reshape := range []func(){func() { r.split("j") }, r.reopen, func() { r.merge(1) }, r.reopen} {
		reshape()
		if got := r.expect(r.step(api.Write_INQUIRE, attempt, nil), api.Outcome_OK); got.revision != commit {
			t.Fatalf("the anchor says %d, and the commit was at %d", got.revision, commit)
		}
	}
}
