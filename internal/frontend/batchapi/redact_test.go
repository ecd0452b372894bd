package batchapi

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

var shortKey = rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]byte{0, 'a', 'b', 0xff}), 0, 3), func(b []byte) string { return string(b) })

// drawReader gives a user with some grants, the ranges that those make readable, and the bounds that they alone reveal.
func drawReader(t *rapid.T) (a *authorizer, readable []meta.Range, known []string) {
	var grants []*api.Grant
	known = []string{""}
	for _, prefix := range rapid.SliceOfN(shortKey, 1, 4).Draw(t, "prefixes") {
		grants = append(grants, alice(api.Right_READ, prefix))
		readable = append(readable, meta.Prefix(prefix))
		known = append(known, prefix, meta.Prefix(prefix).End)
	}
	return aliceWith(grants...), meta.Union(readable), known
}

func mayRead(a *authorizer, key string) bool {
	r := a.user.Rights()
	return r.OnKeys(api.Right_READ, []byte(key)) == nil
}

func TestAReplyShowsAShardsGrantedKeysAndNoOtherBoundary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, _, known := drawReader(t)
		shard := meta.Range{Start: shortKey.Draw(t, "start"), End: shortKey.Draw(t, "end")}
		if shard.Empty() {
			return
		}
		reply := &api.Reply{
			Routes: []*api.Route{{Shard: meta.Descriptor{Range: shard}.Proto()}},
			Page:   &api.Page{Resume: []byte(shard.End), Covered: shard.Proto()},
		}
		redact(a.user, reply)
		var shown []meta.Range
		if len(reply.Routes) > 0 {
			shown = append(shown, meta.DescriptorFrom(reply.Routes[0].Shard).Range)
		}
		if reply.Page.Covered != nil {
			shown = append(shown, meta.RangeFrom(reply.Page.Covered))
		}
		bounds := []string{string(reply.Page.Resume)}
		for _, keys := range shown {
			if bounds = append(bounds, keys.Start, keys.End); !shard.Covers(keys) {
				t.Fatalf("%v is shown as %v", shard, keys)
			}
		}
		for _, bound := range bounds {
			if !mayRead(a, bound) && !slices.Contains(known, bound) {
				t.Fatalf("%q is given away", bound)
			}
		}
		for _, key := range rapid.SliceOfN(shortKey, 20, 20).Draw(t, "keys") {
			if shard.Contains(key) && mayRead(a, key) && (len(shown) < 2 || !shown[0].Contains(key)) {
				t.Fatalf("%q has no route in %v", key, shown)
			}
		}
	})
}

func TestANodeIsNeverAskedWhereAnUngrantedKeyLies(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, readable, known := drawReader(t)
		key, reverse := shortKey.Draw(t, "key"), rapid.Bool().Draw(t, "reverse")
		locate := &api.Locate{Key: []byte(key), Reverse: reverse}
		ruling := a.authorize(&api.Request{Op: &api.Request_Locate{Locate: locate}})
		if asked := string(locate.Key); !mayRead(a, asked) && !slices.Contains(known, asked) {
			t.Fatalf("the node is asked about %q", asked)
		}
		holds := meta.Range.Contains
		if reverse {
			holds = meta.Range.ContainsBelow
		}
		granted := slices.ContainsFunc(readable, func(keys meta.Range) bool { return holds(keys, key) })
		span := ruling.amend(&api.Reply{}).Ungranted
		gap := meta.RangeFrom(span)
		if granted != (span == nil) || !granted && (!holds(gap, key) || slices.ContainsFunc(readable, gap.Overlaps)) {
			t.Fatalf("the ungranted keys around %q are given as %v", key, span)
		}
	})
}
