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
// It returns the version that each write made.
func checkAppliedOnce(h *history, versions ledger) map[*callRecord]version {
	byKey, made := h.callsByKey(), map[*callRecord]version{}
	for _, key := range slices.Sorted(maps.Keys(versions)) {
		unused := slices.DeleteFunc(byKey[key], func(call *callRecord) bool { return !call.writes() || !call.wrote() && !call.unknown() })
		for _, v := range versions[key] {
			before := versions.asOf(key, v.revision-1)
			i := findAuthor(unused, before, v)
			if i < 0 {
				failf("no write accounts for the stored version %v, after %v", v, before)
			}
			made[unused[i]] = v
			unused = slices.Delete(unused, i, i+1)
		}
	}
	for _, call := range h.calls {
		if _, stored := made[call]; stored || !call.wrote() {
			continue
		}
		// Only deleting an absent key stores nothing.
		if call.change.Kind != api.Write_DELETE || !versions.asOf(call.key, call.revision()).deleted {
			failf("an acknowledged write was not stored: %v", call)
		}
	}
	return made
}

// findAuthor finds the write that made a version. It prefers the write that could explain the fewest versions, since a
// plain delete could also account for a later one.
func findAuthor(writes []*callRecord, before, after version) int {
	for _, claims := range []func(*callRecord) bool{
		func(call *callRecord) bool { return call.revision() == after.revision },
		func(call *callRecord) bool { return call.unknown() && call.change.IfRevision != nil },
		(*callRecord).unknown,
	} {
		if i := slices.IndexFunc(writes, func(call *callRecord) bool { return claims(call) && explains(call, before, after) }); i >= 0 {
			return i
		}
	}
	return -1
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
		count, err := strconv.ParseInt(before.value, 10, 64)
		return (err == nil || before.deleted) && after.expiring == before.expiring && after.value == strconv.FormatInt(count+call.change.Delta, 10)
	default:
		return !after.deleted && after.expiring == (call.change.TTL != 0) && after.value == string(call.change.Value)
	}
}
