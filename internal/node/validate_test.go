package node

import (
	"slices"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

func TestValidateRefusesWhatCannotBeApplied(t *testing.T) {
	a, b, long := []byte("a"), []byte("b"), make([]byte, meta.MaxKeyBytes+1)
	largest := &api.Write{Sequence: 1, Key: long[1:], Value: make([]byte, meta.MaxValueBytes)}
	onSystem := func(request *api.Request) *api.Request {
		request.Shard = uint64(meta.SystemShard)
		return request
	}
	for name, request := range map[string]*api.Request{
		"no operation":          {},
		"no keys":               gets(),
		"too many keys":         gets(slices.Repeat([][]byte{a}, meta.MaxBatchCalls+1)...),
		"an empty key":          gets(a, nil),
		"no writes":             writes(),
		"no session":            {Op: &api.Request_Writes{Writes: &api.Writes{Writes: []*api.Write{largest}}}},
		"no sequence":           writes(&api.Write{Key: a}),
		"an unknown kind":       writes(&api.Write{Sequence: 1, Key: a, Kind: -1}),
		"a long key":            writes(&api.Write{Sequence: 1, Key: long}),
		"a long value":          writes(&api.Write{Sequence: 1, Key: a, Value: make([]byte, meta.MaxValueBytes+1)}),
		"too many bytes":        writes(slices.Repeat([]*api.Write{largest}, 7)...),
		"a negative limit":      scan(&api.ScanPage{Limit: -1}),
		"a negative revision":   scan(&api.ScanPage{Revision: -1}),
		"a split nowhere":       split(),
		"a repeated split":      split(a, a),
		"a descending split":    split(b, a),
		"a system split":        onSystem(split(a)),
		"a merge nowhere":       merge(""),
		"a system merge":        onSystem(merge("a")),
		"a move to its source":  {Op: &api.Request_Move{Move: &api.Move{FromNode: 1, ToNode: 1}}},
		"a move with no target": {Op: &api.Request_Move{Move: &api.Move{FromNode: 1}}},
		"a long pin":            {Op: &api.Request_Pin{Pin: &api.Pin{Start: largest.Value}}},
	} {
		if validate(request, request.SizeVT()) == nil {
			t.Errorf("a request with %s was let through", name)
		}
	}
	for i, request := range []*api.Request{writes(largest), gets(long[1:]), scan(&api.ScanPage{End: long}), split(a, b), merge("a")} {
		if err := validate(request, request.SizeVT()); err != nil {
			t.Errorf("good request %d was refused: %v", i, err)
		}
	}
}
