package router

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"math/rand/v2"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// sessionWindow bounds the writes of a session, from the lowest that is awaited on. Shards keep dedup records of them all,
// so one stuck write would otherwise make every shard keep ever more. A record has its write's key, so the window is
// shorter for long keys: about sessionWindowBytes of them.
const (
	sessionWindow      = 1 << 16
	sessionWindowBytes = 4 << 20
)

// uptimeSlack is how far the reckoned uptime may fall below a session's latest first sending before a new session begins.
const uptimeSlack = time.Minute

// writeID names a write, however often it is sent, so that a shard applies the write once. It is zero until the first sending.
type writeID struct {
	session  *session
	sequence meta.Sequence
	// firstSent is the cluster's uptime at the first sending, which a shard compares with its dedup threshold.
	firstSent meta.Uptime
}

// release says that the write is awaited no longer, and clears the id.
func (id *writeID) release() {
	if id.session != nil {
		id.session.release(id.sequence)
		*id = writeID{}
	}
}

// session numbers a series of writes, over all shards.
type session struct {
	id meta.SessionID
	// lowestAwaited goes with each request, and lets the shard drop its dedup records of the writes below.
	lowestAwaited meta.Sequence
	// released has an entry for each write from lowestAwaited on.
	released []bool
	// latestFirstSent keeps firstSent from falling as sequence numbers rise.
	latestFirstSent meta.Uptime
}

func (s *session) next(uptime meta.Uptime) writeID {
	sequence := s.lowestAwaited + meta.Sequence(len(s.released))
	s.released = append(s.released, false)
	s.latestFirstSent = max(s.latestFirstSent, uptime)
	return writeID{session: s, sequence: sequence, firstSent: s.latestFirstSent}
}

// full reports whether the window has no room for a write to a key.
func (s *session) full(key string) bool {
	return len(s.released) >= sessionWindow || len(s.released)*len(key) >= sessionWindowBytes
}

func (s *session) release(sequence meta.Sequence) {
	s.released[sequence-s.lowestAwaited] = true
	for len(s.released) > 0 && s.released[0] {
		s.released = s.released[1:]
		s.lowestAwaited++
	}
}

// sessions gives writes their ids. It reckons the cluster's uptime from the nodes' frames, never from the client's wall clock.
type sessions struct {
	clock   *clock
	rand    *rand.Rand
	current *session
	// uptime is the reading that is trusted, usually the highest that a frame has given, and heardAt is when it came.
	uptime  meta.Uptime
	heardAt time.Duration
	// lastUptime is the last frame's.
	lastUptime meta.Uptime
}

// hearUptime takes in a frame's uptime, and trusts it if it is the highest so far. A node that has been cut off since its
// start may be far behind, and a write whose first sending seems too early is taken for one that has been forgotten.
func (s *sessions) hearUptime(uptime meta.Uptime) {
	s.lastUptime = uptime
	if uptime >= s.uptime {
		s.trustLastUptime()
	}
}

// trustLastUptime goes by the last frame, whatever came before.
func (s *sessions) trustLastUptime() {
	if s.lastUptime != 0 {
		s.uptime, s.heardAt = s.lastUptime, s.clock.now
	}
}

// assignID gives a write an id, unless it has one from an earlier sending.
func (s *sessions) assignID(write *WriteOp) {
	if write.id.session != nil {
		return
	}
	uptime := s.uptime.Add(s.clock.now - s.heardAt)
	if write.Change.RequestID != "" {
		write.id = requestSession(write.Key, write.Change.RequestID).next(cmp.Or(write.Change.firstSentUptime, uptime))
		return
	}
	if s.current == nil || s.current.full(write.Key) || s.current.latestFirstSent > uptime.Add(uptimeSlack) {
		s.current = &session{lowestAwaited: 1}
		binary.BigEndian.PutUint64(s.current.id[:8], s.rand.Uint64())
		binary.BigEndian.PutUint64(s.current.id[8:], s.rand.Uint64())
	}
	write.id = s.current.next(uptime)
}

// requestSession is the session of the one write that has a request id. Every client derives the same session.
func requestSession(key, requestID string) *session {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(key), key, requestID))
	return &session{id: meta.SessionID(sum[:]), lowestAwaited: 1}
}

var errReusedID = errors.New("the request id was used for a different write, and this one was not applied; " +
	"give each write an id of its own")

// Fingerprint tells a write that is sent again from another with the same key and request id. It is 0 without an id.
// The hash is worked out once and kept, so a driver can have that done before it takes the dispatcher's lock.
//
// Dedup records store the fingerprint, so it must come out the same in every release. That is why the fields are hashed
// one by one, and not in their protobuf encoding, which is free to vary.
func (c *Change) Fingerprint() uint64 {
	if c.RequestID != "" && c.fingerprint == 0 {
		c.fingerprint = max(c.hash(), 1)
	}
	return c.fingerprint
}

func (c *Change) hash() uint64 {
	h := fieldHash{sha256.New()}
	h.write(&api.Write{Kind: c.Kind, Value: c.Value, Delta: c.Delta, IfRevision: c.IfRevision, Ttl: Microseconds(c.TTL), Lease: int64(c.Lease)})
	if c.Transaction != nil {
		h.transaction(c.Transaction)
	}
	return binary.BigEndian.Uint64(h.digest.Sum(nil))
}

// fieldHash puts a length before all that varies in size, so that no two writes are hashed from the same bytes.
type fieldHash struct{ digest hash.Hash }

func (h fieldHash) transaction(t *api.Transaction) {
	h.number(int64(len(t.Conditions)))
	for _, c := range t.Conditions {
		h.bytes(c.Key)
		h.revision(c.Revision)
		h.bytes(c.Value)
		h.number(int64(c.Is))
		h.number(c.Expires)
		for field, given := range [...]*int64{c.CreateRevision, c.Version, c.Lease} {
			if given != nil { // Format 1 lacked these, and its fingerprints stay as they were.
				h.number(int64(field))
				h.number(*given)
			}
		}
	}
	h.number(int64(len(t.Scanned)))
	for _, span := range t.Scanned {
		h.bytes(span.Start)
		h.bytes(span.End)
	}
	h.number(t.ReadRevision)
	for _, branch := range [...][]*api.Write{t.Then, t.Otherwise} {
		h.number(int64(len(branch)))
		for _, op := range branch {
			h.write(op)
		}
	}
	for _, d := range t.RangeDeletions {
		h.bytes(d.Span.Start)
		h.bytes(d.Span.End)
		h.number(d.Lease)
	}
}

func (h fieldHash) write(w *api.Write) {
	h.number(int64(w.Kind))
	h.bytes(w.Key)
	h.bytes(w.Value)
	h.number(w.Delta)
	h.revision(w.IfRevision)
	h.number(w.Ttl)
	if w.Lease != 0 {
		h.number(w.Lease)
	}
}

// revision hashes an optional revision. No revision is negative, so -1 stands for none.
func (h fieldHash) revision(revision *int64) {
	if revision == nil {
		h.number(-1)
	} else {
		h.number(*revision)
	}
}

func (h fieldHash) bytes(field []byte) {
	h.number(int64(len(field)))
	h.digest.Write(field)
}

func (h fieldHash) number(n int64) {
	h.digest.Write(binary.BigEndian.AppendUint64(nil, uint64(n)))
}
