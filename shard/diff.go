package shard

import (
	"bytes"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// fillDiffs adds to a page the keys of a range that changed after diff.Since and through the page's revision, up to about
// limit bytes. Incremental backups and rewinds are made of such pages.
func fillDiffs(page *api.Page, data *store.ReplicaData, keys meta.Range, diff *api.Diff, limit int) {
	since := meta.Revision(diff.Since)
	for v := range data.Diff(keys, since, meta.Revision(page.Revision)) {
		if limit <= 0 {
			page.More, page.Resume = true, bytes.Clone(v.Key)
			return
		}
		limit -= rowCost
		// Of the keys that were not written, the store yields the version only of those that were renewed.
		if written, renewed := v.Revision > since, v.Expires != 0; !written && (!renewed || !diff.Renewals) {
			continue
		}
		changed := &api.KeyDiff{Key: bytes.Clone(v.Key), After: keyState(v)}
		if diff.Before {
			changed.Before = keyState(data.At(changed.Key, since))
			if changed.Before == nil && changed.After == nil {
				continue
			}
		}
		limit -= len(changed.Key) + len(changed.Before.GetValue()) + len(changed.After.GetValue())
		page.Diffs = append(page.Diffs, changed)
	}
}

// keyState copies a version into a message, which is nil for an absent key.
func keyState(v store.Version) *api.KeyState {
	if v.Deleted {
		return nil
	}
	return &api.KeyState{
		Value: bytes.Clone(v.Value), Revision: int64(v.Revision), Expires: int64(v.Expires), Ttl: v.TTL.Microseconds(),
		CreateRevision: int64(v.Created), Version: v.Puts, Lease: int64(v.Lease),
	}
}
