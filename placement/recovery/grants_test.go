package recovery

import (
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

func TestSurvivorsThatMayHaveMissedARevokeWithholdTheGrants(t *testing.T) {
	for survivors, withheld := range map[meta.NodeID]bool{1: true, 2: false, 3: false} {
		record := &wire.Cluster{Members: []*wire.Member{{Id: 1}, {Id: 2}, {Id: 3}, {Id: 4}}, Grants: []*api.Grant{{User: "alice"}}}
		var nodes []Node
		for id := range survivors {
			nodes = append(nodes, Node{ID: id + 1, Holdings: &wire.Holdings{Cluster: record}})
		}
		if got := NewLook(nodes).heirsRecord().Grants[0]; got.Withheld != withheld {
			t.Errorf("with %d survivors of 4 the grant is {%v}", survivors, got)
		}
	}
}

func TestALoneSurvivorOfTwoWithholdsTheGrants(t *testing.T) {
	record := &wire.Cluster{Members: []*wire.Member{{Id: 1}, {Id: 2}}, Grants: []*api.Grant{{User: "alice"}}}
	if got := NewLook([]Node{{ID: 2, Holdings: &wire.Holdings{Cluster: record}}}).heirsRecord().Grants[0]; !got.Withheld {
		t.Errorf("the grant is {%v}", got)
	}
}
