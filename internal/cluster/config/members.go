package config

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// MemberOf finds a store's entry, or returns nil.
func MemberOf(record *wire.Cluster, storeID string) *wire.Member {
	for _, member := range record.GetMembers() {
		if member.StoreId == storeID {
			return member
		}
	}
	return nil
}

// Enrol adds a store to the members, or updates its entry, from its NodeInfo. A store that is listed keeps its id, and
// keeps its zone if it now states none.
func Enrol(info *wire.NodeInfo) Edit {
	return func(record *wire.Cluster) error {
		if err := rpc.FitsCluster(rpc.Speaker{Name: "the node", Protocol: info.Protocol}, record.Version); err != nil {
			return err
		}
		switch member := MemberOf(record, info.StoreId); {
		case member == nil:
			last := record.Members[len(record.Members)-1]
			record.Members = append(record.Members, peer.Member(meta.NodeID(last.Id+1), info))
		case member.State == wire.Member_RETIRED:
			return fmt.Errorf("%v is retired", meta.NodeID(member.Id))
		default:
			member.Address = info.Address
			member.Zone = cmp.Or(info.Zone, member.Zone)
			member.Version = info.Protocol.GetNewest()
		}
		record.RaiseVersion()
		return nil
	}
}

// Leave marks an active member as leaving, provided that enough nodes remain for each shard's replicas.
func Leave(node meta.NodeID) Edit {
	return func(record *wire.Cluster) error {
		i := slices.IndexFunc(record.Members, func(m *wire.Member) bool { return meta.NodeID(m.Id) == node })
		if i < 0 {
			return fmt.Errorf("there is no node %v; shardctl nodes lists them", node)
		}
		if record.Members[i].State != wire.Member_ACTIVE {
			return nil
		}
		if replicas, rest := int(record.Settings.Replicas), len(inState(record, wire.Member_ACTIVE))-1; rest < replicas {
			return fmt.Errorf("too few nodes would remain: %d%s, for %s of each shard; start another node first",
				rest, withoutLeavers(record), english.Plural(replicas, "replica", ""))
		}
		record.Members[i].State = wire.Member_LEAVING
		return nil
	}
}

// WriteOff retires members at once, whatever they hold.
func WriteOff(nodes []meta.NodeID) Edit {
	return func(record *wire.Cluster) error {
		record.Members = record.Retiring(nodes).Members
		record.RaiseVersion()
		return nil
	}
}

// inState names the members that are in a state.
func inState(record *wire.Cluster, state wire.Member_State) (names []string) {
	for _, member := range record.Members {
		if member.State == state {
			names = append(names, meta.NodeID(member.Id).String())
		}
	}
	return names
}

// withoutLeavers explains a count of nodes that is lower than people may expect.
func withoutLeavers(record *wire.Cluster) string {
	leavers := inState(record, wire.Member_LEAVING)
	if len(leavers) == 0 {
		return ""
	}
	return fmt.Sprintf(" (%s %s leaving)", english.WordSeries(leavers, "and"), english.PluralWord(len(leavers), "is", "are"))
}
