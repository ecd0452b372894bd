package sim

import (
	"maps"
	"slices"
	"strconv"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// checkRevisions holds each write to a revision above all that its client had seen. That a key's revisions rise is part
// of the model in checkLinearizable.
func checkRevisions(h *history) {
	for _, call := range h.calls {
		if call.wrote() && call.revision() <= call.seen {
			failf("the client had seen revision %d before %v", call.seen, call)
		}
	}
}

// checkAppliedOnce matches the stored versions with the writes: one for each that was acknowledged, at most one for each
// of unknown outcome, and no other. It finds what was overwritten too soon for any caller to see it.
func checkAppliedOnce(h *history, versions ledger) {
	byKey := h.callsByKey()
	for _, key := range slices.Sorted(maps.Keys(versions)) {
		unused := slices.DeleteFunc(byKey[key], func(call *callRecord) bool { return !call.wrote() && !call.unknown() })
		for _, v := range versions[key] {
			before := versions.asOf(key, v.revision-1)
			i := slices.IndexFunc(unused, func(call *callRecord) bool { return call.wrote() && call.revision() == v.revision })
			if i < 0 {
				i = slices.IndexFunc(unused, func(call *callRecord) bool { return call.unknown() && explains(call, before, v) })
			}
			if i < 0 || !explains(unused[i], before, v) {
				failf("no write accounts for the stored version %v, after %v", v, before)
			}
			unused = slices.Delete(unused, i, i+1)
		}
	}
	for _, call := range h.calls {
		if !call.wrote() {
			continue
		}
		// Deleting an absent key stores nothing.
		v := versions.asOf(call.key, call.revision())
		if v.revision != call.revision() && (!v.deleted || call.change.Kind != api.Write_DELETE) {
			failf("an acknowledged write was not stored: %v", call)
		}
	}
}

// explains reports whether a write would turn one version into the next.
func explains(call *callRecord, before, after version) bool {
	if after.revision <= call.seen {
		return false
	}
	if before.deleted {
		before.revision = 0
	}
	if condition := call.change.IfRevision; condition != nil && meta.Revision(*condition) != before.revision {
		return false
	}
	switch call.change.Kind {
	case api.Write_DELETE:
		return after.deleted
	case api.Write_ADD:
		count, _ := strconv.ParseInt(before.value, 10, 64)
		return after.value == strconv.FormatInt(count+call.change.Delta, 10)
	default:
		return !after.deleted && after.value == string(call.change.Value)
	}
}
