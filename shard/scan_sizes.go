package shard

import (
	"bytes"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// valueShare is by how much a value costs a page less if it is only measured, and not copied.
const valueShare = 16

// fillSizes is fill for a page that counts keys and bytes by group.
func fillSizes(page *api.Page, data *store.ReplicaData, request *api.ScanPage, keys meta.Range, limit int) {
	var group, ungrouped *api.GroupSize
	versions := data.Scan(&keys, meta.Revision(page.Revision), false)
	if request.KeysOnly {
		versions = data.ScanPresence(&keys, meta.Revision(page.Revision))
	}
	for v := range versions {
		if limit <= 0 {
			page.More, page.Resume = true, bytes.Clone(v.Key)
			break
		}
		size := len(v.Key)
		if !request.KeysOnly {
			size += len(v.Value)
		}
		limit -= rowCost + size/valueShare
		if v.Deleted {
			continue
		}
		counted := group
		switch prefix := v.Key[:meta.GroupLength(v.Key, int(request.PrefixLength), request.Delimiter)]; {
		case len(prefix) == 0:
			if ungrouped == nil {
				ungrouped = &api.GroupSize{}
			}
			counted = ungrouped
		case !bytes.Equal(prefix, group.GetPrefix()):
			group = &api.GroupSize{Prefix: bytes.Clone(prefix)}
			page.Sizes = append(page.Sizes, group)
			limit -= len(prefix)
			counted = group
		}
		counted.Keys++
		counted.Bytes += int64(size)
	}
	if ungrouped != nil {
		page.Sizes = append(page.Sizes, ungrouped)
	}
}
