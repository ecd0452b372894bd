package shard

import (
	"math"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// readKey has a new attempt lock the key k for reading.
func (r *rig) readKey(name byte, want api.Outcome) *api.Attempt {
	r.Helper()
	attempt := attemptOf(name, int64(r.now))
	part := &api.Transaction{Conditions: []*api.Condition{{Key: []byte("k"), Revision: new(int64(0))}}}
	r.expect(r.step(api.Write_PREPARE, attempt, part), want)
	return attempt
}

func (r *rig) abort(attempt *api.Attempt) {
	attempt.Prepared = []*api.Span{meta.Only("k").Proto()}
	r.expect(r.step(api.Write_RESOLVE, attempt, nil), api.Outcome_OK)
}

func TestReadersInRelayCannotStarveAWrite(t *testing.T) {
	for name, writeOf := range map[string]func(*rig) *api.Write{
		"put": func(r *rig) *api.Write { return r.put("k", "new") },
		"transaction": func(r *rig) *api.Write {
			return r.number(&api.Write{Kind: api.Write_TRANSACT, Key: []byte("k"), Transaction: putting("k")})
		},
		"removal": (*rig).sweep,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.expect(r.number(&api.Write{Key: []byte("k"), Ttl: 1}), api.Outcome_OK)
			first := r.readKey('a', api.Outcome_OK)
			write := writeOf(r)
			r.expect(write, api.Outcome_LOCKED)
			second := r.readKey('b', api.Outcome_OK)
			r.abort(first)

			r.now = r.now.Add(reserveAfter)
			r.expect(write, api.Outcome_LOCKED)
			r.reopen()
			r.readKey('c', api.Outcome_LOCKED)
			r.abort(second)
			r.expect(write, api.Outcome_OK)
			r.readKey('d', api.Outcome_OK)
		})
	}
}

func TestTheReservationOfAWriteThatWasGivenUpLapses(t *testing.T) {
	r := newRig(t)
	reader, write := r.readKey('a', api.Outcome_OK), r.put("k", "new")
	r.now = r.now.Add(reserveAfter)
	r.expect(write, api.Outcome_LOCKED)
	r.abort(reader)
	r.now = r.now.Add(reservationLife)
	r.abort(r.readKey('b', api.Outcome_OK))

	overdue := r.shards[0].Overdue(meta.Uptime(r.now))
	if len(overdue) != 1 {
		t.Fatalf("%v are overdue, want the reservation", overdue)
	}
	r.expect(r.step(api.Write_INQUIRE, overdue[0], nil), api.Outcome_LATE)
	r.abort(overdue[0])
	if left := r.shards[0].Overdue(math.MaxInt64); len(left) > 0 {
		t.Fatalf("%v are left", left)
	}
}
