package batchapi

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/meta"
)

// redact takes out of a reply the shard boundaries that the user may not see; see [auth.Rights.Narrow]. A nil user sees all.
func redact(user *auth.User, reply *api.Reply) {
	if user == nil || len(reply.Routes) == 0 && reply.Page == nil {
		return
	}
	r := user.Rights()
	reply.Routes = slices.DeleteFunc(reply.Routes, func(route *api.Route) bool {
		keys, shown := r.Narrow(meta.Range{Start: string(route.Shard.Start), End: string(route.Shard.End)})
		route.Shard.Start, route.Shard.End = []byte(keys.Start), []byte(keys.End)
		return !shown
	})
	if reply.Page != nil {
		redactPage(&r, reply.Page)
	}
}

// redactPage hides the shard's bounds in a page of a scan. A page that has more keeps its resume key, which then lies
// within the range that was asked for.
func redactPage(r *auth.Rights, page *api.Page) {
	if !page.More {
		page.Resume = nil
	}
	if page.Covered == nil {
		return
	}
	if keys, shown := r.Narrow(meta.RangeFrom(page.Covered)); shown {
		page.Covered = keys.Proto()
	} else {
		page.Covered = nil
	}
}

// redirectLocate turns a question about a key outside the grants into one about the nearest granted key in its direction.
func redirectLocate(r *auth.Rights, shard meta.ShardID, locate *api.Locate) *ruling {
	if denial := r.OnAnyKey(); denial != nil {
		return refuseAs(api.Refusal_NO_GRANTS, denial)
	}
	if shard == meta.SystemShard || locate == nil {
		return nil
	}
	gap, found := r.GapAt(string(locate.Key), locate.Reverse)
	if !found {
		return nil
	}
	nearest := gap.End
	if locate.Reverse {
		nearest = gap.Start
	}
	locate.Key = []byte(nearest)
	return &ruling{ungranted: gap.Proto(), lastGap: nearest == ""}
}
