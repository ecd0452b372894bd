package config

import (
	"errors"
	"slices"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

func TestTheVersionRisesOnceEveryMemberStatesItAndNeverFalls(t *testing.T) {
	// The first release recorded no versions.
	record := &wire.Cluster{Members: []*wire.Member{{Id: 1, StoreId: "a"}, {Id: 2, StoreId: "b"}, {Id: 3, StoreId: "c", State: wire.Member_LEAVING}}}
	states := func(store string, newest uint32) Edit {
		return Enrol(&wire.NodeInfo{StoreId: store, Protocol: &api.Protocol{Oldest: 2, Newest: newest}})
	}
	for i, step := range []struct {
		edit        Edit
		refusal     error
		version     uint32
		notUpgraded []meta.NodeID
	}{
		{states("a", 2), nil, 1, []meta.NodeID{2, 3}},
		{states("b", 2), nil, 1, []meta.NodeID{3}},
		{states("c", 2), nil, 2, nil},
		{states("a", 3), nil, 2, []meta.NodeID{2, 3}},
		{states("a", 2), nil, 2, nil},
		{states("a", 3), nil, 2, []meta.NodeID{2, 3}},
		{states("b", 4), nil, 2, []meta.NodeID{1, 3}},
		{WriteOff([]meta.NodeID{3}), nil, 3, []meta.NodeID{1}},
		{states("a", 2), rpc.ErrProtocol, 3, []meta.NodeID{1}},
		{states("new", 2), rpc.ErrProtocol, 3, []meta.NodeID{1}},
	} {
		err := step.edit(record)
		if !errors.Is(err, step.refusal) || record.VersionInForce() != step.version || !slices.Equal(record.NotUpgraded(), step.notUpgraded) {
			t.Fatalf("step %d gives %v, and leaves %v", i, err, record)
		}
	}
}
