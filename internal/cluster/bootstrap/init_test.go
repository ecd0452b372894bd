package bootstrap

import (
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/wire"
)

func TestIDsFollowAddressesNumerically(t *testing.T) {
	want := []string{"db1:7400", "db2:7400", "10.0.0.9:900", "10.0.0.9:7400", "10.0.0.10:7400"}
	var infos []*wire.NodeInfo
	for _, address := range slices.Backward(want) {
		infos = append(infos, &wire.NodeInfo{Address: address})
	}
	for i, member := range newFounding(infos, 3).Cluster.Members {
		if member.Id != uint32(i+1) || member.Address != want[i] {
			t.Errorf("member %d is %v, want %s", i+1, member, want[i])
		}
	}
}

func TestFoundersSpreadOverZones(t *testing.T) {
	for zones, want := range map[string][]uint32{
		",,,":           {1, 2, 3},
		"a,a,b,b,c":     {1, 3, 5},
		"a,a,a,b":       {1, 2, 4},
		"a,a,a,b,b,b,c": {1, 2, 4, 5, 7},
	} {
		var members []*wire.Member
		for i, zone := range strings.Split(zones, ",") {
			members = append(members, &wire.Member{Id: uint32(i + 1), Zone: zone})
		}
		if got := chooseFounders(members, len(want)); !slices.Equal(got, want) {
			t.Errorf("with zones %q the founders are %v, want %v", zones, got, want)
		}
	}
}
