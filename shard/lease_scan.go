package shard

import (
	"bytes"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// maxLeaseCandidates is how many keys a page of a lease's keys looks at.
const maxLeaseCandidates = 1024

// fillLeased adds to a page the keys of a range that had a lease at the page's revision, up to about limit bytes. The index of
// leases knows only the present, so the keys that have changed since that revision are looked at too.
func fillLeased(page *api.Page, data *store.ReplicaData, keys meta.Range, lease meta.LeaseID, limit int) {
	at := meta.Revision(page.Revision)
	var live [][]byte
	for key := range data.LiveKeys(keys, lease) {
		if live = append(live, bytes.Clone(key)); len(live) > maxLeaseCandidates {
			break
		}
	}
	candidates := append(live, data.KeysChangedAfter(keys, at, maxLeaseCandidates+1)...)
	slices.SortFunc(candidates, bytes.Compare)
	for i, key := range slices.CompactFunc(candidates, bytes.Equal) {
		if i == maxLeaseCandidates || limit <= 0 {
			page.More, page.Resume = true, key
			return
		}
		limit -= rowCost
		if v := data.At(key, at); !v.Deleted && v.Lease == lease {
			page.Rows = append(page.Rows, &api.KeyValue{Key: key, Revision: int64(v.Revision)})
			limit -= len(key)
		}
	}
}
