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

// birthSlack is how far the reckoned uptime may fall below a session's last birth before a new session begins.
const birthSlack = time.Minute

// stamp names a write, however often it is sent. The zero value is that of a write not sent yet.
type stamp struct {
	session  *session
	sequence meta.Sequence
	born     meta.Uptime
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
	lastBorn meta.Uptime
}

func (s *session) next(clock meta.Uptime) stamp {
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

// stamper gives writes their stamps. It reckons the cluster's uptime from the nodes' frames, never from the client's wall clock.
type stamper struct {
	rand    *rand.Rand
	current *session
	// uptime is the highest that a frame has given, and heardAt when it came.
	uptime  meta.Uptime
	heardAt time.Duration
	// lastUptime is the last frame's.
	lastUptime meta.Uptime
}

// hear goes by the highest uptime. A node that is cut off since its start may be far behind, and a write that is born too
// early is taken for one that has been forgotten.
func (s *stamper) hear(uptime meta.Uptime, now time.Duration) {
	s.lastUptime = uptime
	if uptime >= s.uptime {
		s.trustLast(now)
	}
}

// trustLast goes by the last frame, whatever came before.
func (s *stamper) trustLast(now time.Duration) {
	if s.lastUptime != 0 {
		s.uptime = s.lastUptime
		s.heardAt = now
	}
}

func (s *stamper) birth(now time.Duration) meta.Uptime { return s.uptime.Add(now - s.heardAt) }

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
