package auth

import (
	"slices"
	"sort"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// A shard's boundary is a key, or the start of one. So a user is told only of the boundaries within their grants, and
// no answer depends on where any other lies: by asking about chosen keys they could find it out bit by bit.

// Redact takes out of a reply the boundaries that the user may not see. A nil user sees all.
func (u *User) Redact(reply *api.Reply) {
	if u == nil || len(reply.Routes) == 0 && reply.Page == nil {
		return
	}
	r := u.rights()
	reply.Routes = slices.DeleteFunc(reply.Routes, func(route *api.Route) bool {
		keys, shown := r.narrow(meta.Range{Start: string(route.Shard.Start), End: string(route.Shard.End)})
		route.Shard.Start, route.Shard.End = []byte(keys.Start), []byte(keys.End)
		return !shown
	})
	if reply.Page != nil {
		r.redactPage(reply.Page)
	}
}

// redactPage keeps the resume key of a page that has more, since it lies within the range that was asked for.
func (r *rights) redactPage(page *api.Page) {
	if !page.More {
		page.Resume = nil
	}
	if page.Covered == nil {
		return
	}
	if keys, shown := r.narrow(meta.RangeFrom(page.Covered)); shown {
		page.Covered = keys.Proto()
	} else {
		page.Covered = nil
	}
}

// narrow moves each bound of a shard that lies outside the grants inwards, to the nearest granted key. It never widens
// one, so two routes that overlap are still ordered by their generations. A shard with no granted key is not shown.
func (r *rights) narrow(shard meta.Range) (keys meta.Range, shown bool) {
	first, past := r.endingAbove(shard.Start), len(r.readable)
	if shard.End != "" {
		past = sort.Search(past, func(i int) bool { return r.readable[i].Start >= shard.End })
	}
	if first >= past {
		return meta.Range{}, false
	}
	keys = shard.Intersect(r.readable[first].Hull(r.readable[past-1]))
	// The ends of the key space are no secret.
	if shard.Start == "" {
		keys.Start = ""
	}
	if shard.End == "" {
		keys.End = ""
	}
	return keys, true
}

// endingAbove is the index of the readable range that holds a key or follows it, or else their number.
func (r *rights) endingAbove(key string) int {
	return sort.Search(len(r.readable), func(i int) bool { return r.readable[i].End == "" || r.readable[i].End > key })
}

// onLocate turns a question about a key outside the grants into one about the nearest granted key in its direction.
func (r *rights) onLocate(shard meta.ShardID, locate *api.Locate) *Ruling {
	if len(r.readable) == 0 {
		return &Ruling{refusal: &api.Refusal{Reason: api.Refusal_NO_GRANTS, Message: r.lacksAll().Error()}}
	}
	if shard == meta.SystemShard || locate == nil {
		return nil
	}
	gap, found := r.gapAt(string(locate.Key), locate.Reverse)
	if !found {
		return nil
	}
	nearest := gap.End
	if locate.Reverse {
		nearest = gap.Start
	}
	locate.Key = []byte(nearest)
	return &Ruling{ungranted: gap.Proto(), lastGap: nearest == ""}
}

// gapAt finds the keys between two grants that hold a key, or with below the keys just below it.
func (r *rights) gapAt(key string, below bool) (gap meta.Range, found bool) {
	next, holds := r.endingAbove(key), meta.Range.Contains
	if below {
		next = sort.Search(len(r.readable), func(i int) bool { return r.readable[i].End == "" || key != "" && r.readable[i].End >= key })
		holds = meta.Range.ContainsBelow
	}
	if next < len(r.readable) {
		if holds(r.readable[next], key) {
			return gap, false
		}
		gap.End = r.readable[next].Start
	}
	if next > 0 {
		gap.Start = r.readable[next-1].End
	}
	return gap, true
}
