package meta

import "testing"

func TestWhatADescriptorProvesOfASplitsChild(t *testing.T) {
	child := Descriptor{ID: 7, Range: Range{Start: "m", End: "t"}, Generation: 5}
	for name, c := range map[string]struct {
		Descriptor
		attests, outdates bool
	}{
		"the child, split again":          {Descriptor{ID: 7, Range: Range{Start: "m", End: "p"}, Generation: 6}, true, false},
		"its left neighbour":              {Descriptor{ID: 3, Range: Range{End: "m"}, Generation: 9, Next: 7}, true, false},
		"the parent before the split":     {Descriptor{ID: 2, Range: Range{End: "t"}, Generation: 4}, false, false},
		"the parent, changed otherwise":   {Descriptor{ID: 2, Range: Range{End: "t"}, Generation: 5}, false, true},
		"another split at the same key":   {Descriptor{ID: 2, Range: Range{End: "m"}, Generation: 5, Next: 8}, false, true},
		"an unrecorded split at that key": {Descriptor{ID: 2, Range: Range{End: "m"}, Generation: 5}, false, false},
		"the parent, split further down":  {Descriptor{ID: 2, Range: Range{End: "f"}, Generation: 6, Next: 8}, false, false},
		"a grandchild":                    {Descriptor{ID: 8, Range: Range{Start: "p", End: "t"}, Generation: 6}, false, true},
		"the system shard":                {Descriptor{ID: SystemShard, Generation: 9}, false, false},
	} {
		if attests, outdates := c.Attests(child), c.Outdates(child); attests != c.attests || outdates != c.outdates {
			t.Errorf("%s: attests %v, and outdates %v", name, attests, outdates)
		}
	}
}
