package router

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// sessionWindow bounds the writes of a session from the lowest that is awaited on. Shards keep the results of them all,
// so one stuck write would otherwise make every shard keep ever more.
const sessionWindow = 1 << 16

const (
	// lateFrame is how far a frame's clock may be behind the reckoned time, and still correct it.
	lateFrame = time.Second
	// birthSlack is how far the cluster's time may fall below a session's last birth before a new session begins.
	birthSlack = time.Minute
)

// stamp names a write, however often it is sent. The zero value is that of a write not sent yet.
type stamp struct {
	session  *session
	sequence meta.Sequence
	born     meta.Revision
}

// release says that the write is awaited no longer.
func (s *stamp) release() {
	if s.session != nil {
		s.session.release(s.sequence)
		*s = stamp{}
	}
}

// session numbers a series of writes, over all shards.
type session struct {
	id            meta.SessionID
	lowestAwaited meta.Sequence
	// released has an entry for each write from lowestAwaited on.
	released []bool
	lastBorn meta.Revision
}

func (s *session) next(clock meta.Revision) stamp {
	sequence := s.lowestAwaited + meta.Sequence(len(s.released))
	s.released = append(s.released, false)
	s.lastBorn = max(s.lastBorn, clock)
	return stamp{session: s, sequence: sequence, born: s.lastBorn}
}

func (s *session) release(sequence meta.Sequence) {
	s.released[sequence-s.lowestAwaited] = true
	for len(s.released) > 0 && s.released[0] {
		s.released = s.released[1:]
		s.lowestAwaited++
	}
}

// stamper gives writes their stamps. It reckons the cluster's time from the last frame, never from the client's wall clock.
type stamper struct {
	rand    *rand.Rand
	current *session
	clock   meta.Revision
	clockAt time.Duration
	// birthLead is how far births are ahead of that, after a frame whose clock was well behind the others'. A node that has
	// just started may have yet to learn the time, and a write born too early would be forgotten too soon.
	birthLead meta.Revision
}

func (s *stamper) setClock(clock meta.Revision, now time.Duration) {
	if clock == 0 {
		return
	}
	born := s.birth(now)
	if s.birthLead = 0; s.clock != 0 && clock.Add(lateFrame) < born {
		s.birthLead = born - clock
	}
	s.clock, s.clockAt = clock, now
}

func (s *stamper) birth(now time.Duration) meta.Revision { return s.time(now) + s.birthLead }

func (s *stamper) time(now time.Duration) meta.Revision { return s.clock.Add(now - s.clockAt) }

func (s *stamper) stamp(key, requestID string, now time.Duration) stamp {
	clock := s.birth(now)
	if requestID != "" {
		return requestSession(key, requestID).next(clock)
	}
	if s.current == nil || len(s.current.released) >= sessionWindow || s.current.lastBorn > clock.Add(birthSlack) {
		s.current = &session{lowestAwaited: 1}
		binary.BigEndian.PutUint64(s.current.id[:8], s.rand.Uint64())
		binary.BigEndian.PutUint64(s.current.id[8:], s.rand.Uint64())
	}
	return s.current.next(clock)
}

// requestSession is the session of one write, which every client derives alike.
func requestSession(key, requestID string) *session {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(key), key, requestID))
	return &session{id: meta.SessionID(sum[:]), lowestAwaited: 1}
}
