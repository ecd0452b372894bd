package serial

import (
	"fmt"
	"math"

	"github.com/shardd/shardd/internal/meta"
)

// Sighting is a revision that a call was shown, between two moments of any count that rises with time.
type Sighting struct {
	Call         fmt.Stringer
	Began, Ended int
	Revision     meta.Revision
	Role         Role
}

// Role is what a revision was to the call that saw it.
type Role int

const (
	// Past is a revision that the cluster had reached by the end of the call, as that of a row, an event or a mark.
	Past Role = iota
	// Header is one that the cluster was at during the call.
	Header
	// Own is one that the call took for itself.
	Own
)

// found is the revision at which a call with a header found the cluster.
func (s Sighting) found() meta.Revision {
	if s.Role == Own {
		return s.Revision - 1
	}
	return s.Revision
}

// Timeline is all the sightings of a history, in any order.
type Timeline []Sighting

// Check wants each write's revision above all that anyone had seen before it began, each header at or above those, and no
// revision taken twice.
func (t Timeline) Check() error {
	owners := map[meta.Revision]fmt.Stringer{}
	for _, s := range t {
		if s.Role == Past {
			continue
		}
		if earlier := t.highestBefore(moment(s.Began)); s.found() < earlier.Revision {
			return fmt.Errorf("%v\n  began after revision %d was shown to %v", s.Call, earlier.Revision, earlier.Call)
		}
		if s.Role != Own {
			continue
		}
		if other, taken := owners[s.Revision]; taken {
			return fmt.Errorf("%v\n  shares its revision with %v", s.Call, other)
		}
		owners[s.Revision] = s.Call
	}
	return nil
}

// highestBefore is the sighting of the highest revision that ended before a moment.
func (t Timeline) highestBefore(m moment) (highest Sighting) {
	for i := range t {
		if moment(t[i].Ended) < m && t[i].Revision > highest.Revision {
			highest = t[i]
		}
	}
	return highest
}

// window is two moments between which something took effect.
type window struct{ from, to moment }

func (c *call) window() window { return window{c.began, c.ended} }

// revisionsIn gives the lowest and the highest revision that the cluster can have been at within a window.
func (t Timeline) revisionsIn(w window) (lowest, highest meta.Revision) {
	highest = math.MaxInt64
	for _, s := range t {
		if s.Role != Past && moment(s.Began) > w.to {
			highest = min(highest, s.found())
		}
	}
	return t.highestBefore(w.from).Revision, highest
}

// windowOf says when a revision took effect: after the last call that missed it began, and before it was first seen.
func (t Timeline) windowOf(revision meta.Revision) window {
	w := window{to: never}
	for _, s := range t {
		if s.Revision >= revision {
			w.to = min(w.to, moment(s.Ended))
		}
		if s.Role != Past && s.found() < revision {
			w.from = max(w.from, moment(s.Began))
		}
	}
	return w
}

// timeline gathers the sightings of all calls.
func (h *History) timeline() (t Timeline) {
	for _, txn := range h.txns {
		if !txn.answered() || txn.answer.Refusal != "" {
			continue
		}
		s := Sighting{Call: txn, Began: int(txn.began), Ended: int(txn.ended), Revision: txn.answer.Header, Role: Header}
		if txn.answer.Numbered {
			s.Role = Own
		} else if txn.At != 0 && s.Revision == 0 {
			s.Revision, s.Role = txn.At, Past
		}
		t = append(t, s)
	}
	for _, w := range h.watches {
		for i, news := range w.news {
			s := Sighting{Call: w, Began: int(w.began), Ended: int(w.heard[i]), Revision: news.Revision}
			if i == 0 && w.after == 0 {
				s.Role = Header
			}
			t = append(t, s)
		}
	}
	return t
}
