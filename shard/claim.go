package shard

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// The locks of attempts that only read a key are shared, and can overlap for ever. So a write that has waited long
// claims its keys, as the eldest attempt does. If it never comes back, the claim is settled like a dead attempt's.

const (
	claimAfter = 250 * time.Millisecond
	// claimLife outlasts the pause between two sendings of a write, and between two sweeps for expired keys.
	claimLife = 500 * time.Millisecond
	// maxClaims bounds what each prepare has to look at. Further writes claim when they come again.
	maxClaims = 64
)

// tendClaim follows a write that is no step of an attempt. A key has one such claim, its eldest write's.
func (m *Machine) tendClaim(write *wire.Write, outcome api.Outcome) {
	p := m.pending
	starved := outcome == api.Outcome_LOCKED && meta.Uptime(write.FirstSentUptime).Add(claimAfter) < m.state.uptime()
	if p == nil || !starved && (len(p.claims) == 0 || outcome == api.Outcome_LOCKED) {
		return
	}
	sum := sha256.Sum256(write.Key)
	id := sum[:len(meta.AttemptID{})]
	senior := func(claim *wire.Lock) bool {
		return claim.Attempt.FirstSentUptime < write.FirstSentUptime && meta.Uptime(claim.Attempt.Deadline) > m.state.uptime()
	}
	if claims, _ := p.locks.Get(string(id)); slices.ContainsFunc(claims, senior) {
		return
	}
	if m.unlock(id, isClaim); !starved || len(p.claims) >= maxClaims {
		return
	}
	key, part := bytes.Clone(write.Key), write.Transaction
	if write.Kind != wire.Write_TRANSACT {
		part = &wire.Transaction{Then: []*wire.Write{{Kind: wire.Write_HOLD, Key: key}}}
	}
	name := &api.Attempt{Id: id, PrimaryKey: key, Deadline: int64(m.state.uptime().Add(claimLife)), FirstSentUptime: write.FirstSentUptime}
	m.lock(&wire.Lock{Attempt: name, Revision: int64(m.state.Revision), Part: part, Reservation: true})
}
