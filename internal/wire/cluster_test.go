package wire

import (
	"testing"

	"github.com/shardd/shardd/internal/meta"
)

func TestTheVersionWaitsForTheOldestMemberUntilThatIsRetired(t *testing.T) {
	cluster := &Cluster{Members: []*Member{{Id: 1, Version: 3}, {Id: 2, Version: 2}}}
	cluster.RaiseVersion()
	if retired := cluster.Retiring([]meta.NodeID{2}); cluster.Version != 2 || retired.Version != 3 {
		t.Errorf("the version is %d with n2, and %d without", cluster.Version, retired.Version)
	}
}
