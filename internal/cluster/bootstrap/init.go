package bootstrap

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// stepTimeout is how long a node has to sync a record or to start.
	stepTimeout = 5 * time.Second
	// etcdHistory is the history that an etcd cluster starts with. Kubernetes expects up to ten minutes.
	etcdHistory = 15 * time.Minute
)

// Init founds the cluster if it can do so now, and otherwise says what it lacks.
func (b *Bootstrap) Init(ctx context.Context, request *api.InitRequest) (*api.InitResponse, error) {
	replicas := int(request.Replicas)
	if err := config.ParseSetting(config.DefaultSettings(), config.Replicas, strconv.Itoa(replicas)); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	view := b.cfg.Book.View()
	self := view.Self
	if view.IsMember() {
		return &api.InitResponse{ClusterId: self.ClusterId}, checkKind(view.Record, request.Etcd)
	}
	found := discover(ctx, b.cfg.Pool, self, b.cfg.Seeds)
	if id := found.clusterID(); id != "" {
		if request.Etcd {
			return waiting("the node at %s to join the cluster that exists, and learn its kind", self.Address), nil
		}
		return &api.InitResponse{ClusterId: id}, nil
	}
	if members := membersIn(b.cfg.Book.View()); len(members) > 0 {
		return waiting("the node at %s, which is in a cluster already; if that cluster is gone, restart the node at %s",
			members[0].Address, self.Address), nil
	}
	if silent := found.silent(b.cfg.Seeds); len(silent) > 0 {
		return waiting("an answer from the --join %s %s",
			english.PluralWord(len(silent), "address", "addresses"), english.WordSeries(silent, "and")), nil
	}
	if lacking := replicas - len(found.nodes); lacking > 0 {
		advice := "start nodes with --join " + self.Address
		if len(found.nodes) == 1 && len(b.cfg.Seeds) > 0 {
			advice = fmt.Sprintf("the node at %s has found only itself at its --join addresses", self.Address)
		}
		return waiting("%s, to have %d; %s", english.Plural(lacking, "more node", ""), replicas, advice), nil
	}
	founding := newFounding(slices.Collect(maps.Values(found.nodes)), replicas)
	if request.Etcd {
		founding.Cluster.Etcd = true
		founding.Cluster.Settings.HistoryMs = etcdHistory.Milliseconds()
	}
	response, founded := b.found(ctx, found, founding)
	if founded == nil {
		return response, nil
	}
	return response, checkKind(founded, request.Etcd)
}

// checkKind refuses an init that asks for another kind of cluster than the one that exists.
func checkKind(existing *wire.Cluster, etcd bool) error {
	switch {
	case existing.GetEtcd() == etcd:
		return nil
	case etcd:
		return status.Error(codes.InvalidArgument,
			"the cluster was founded without --etcd, and that cannot be changed; found a new one with --etcd, and restore a backup into it")
	default:
		return status.Error(codes.InvalidArgument, "the cluster was founded with --etcd, and that cannot be changed; give --etcd")
	}
}

// waiting is the answer of an init that cannot go ahead yet, with what it waits for.
func waiting(format string, args ...any) *api.InitResponse {
	return &api.InitResponse{WaitingFor: fmt.Sprintf(format, args...)}
}

// found gets all the members of one record to hold it, and then activates them. If a member holds the record of an earlier
// or concurrent init, found goes on with that record instead. It returns the record too, unless it has to wait.
func (b *Bootstrap) found(ctx context.Context, nodes *discovery, founding *wire.Founding) (*api.InitResponse, *wire.Cluster) {
	for _, member := range membersInOrder(founding) {
		call, cancel := context.WithTimeout(ctx, stepTimeout)
		held, err := b.cfg.Pool.Peer(peer.Target{Address: nodes.locate(member)}).Offer(call, founding)
		cancel()
		if err != nil {
			return waitingForMember(nodes, member), nil
		}
		if held.Cluster.Id != founding.Cluster.Id {
			return b.found(ctx, nodes, held)
		}
	}

	// One member goes first, and tells which of several inits is the one that created the cluster.
	first := membersInOrder(founding)[0]
	activation, err := b.activate(ctx, nodes.locate(first), founding)
	if err != nil {
		return waitingForMember(nodes, first), nil
	}
	var others sync.WaitGroup
	for _, member := range founding.Cluster.Members {
		// A node that misses this finds its own way in when it hears of the cluster.
		others.Go(func() { _, _ = b.activate(ctx, nodes.locate(member), founding) })
	}
	others.Wait()
	return &api.InitResponse{Created: activation.Admitted, ClusterId: founding.Cluster.Id}, founding.Cluster
}

// waitingForMember is the answer of an init that is held up by one member of its record.
func waitingForMember(nodes *discovery, member *wire.Member) *api.InitResponse {
	if nodes.nodes[member.StoreId] != nil {
		return waiting("the node at %s to answer", nodes.locate(member))
	}
	return waiting("the node that was at %s when an earlier init began; if its data directory is lost, empty the other nodes' too",
		member.Address)
}

func (b *Bootstrap) activate(ctx context.Context, address string, founding *wire.Founding) (*wire.Activation, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return b.cfg.Pool.Peer(peer.Target{Address: address}).Activate(ctx, founding)
}

// newFounding makes a record that lists all the nodes, and chooses the founders, which get the replicas of the first
// shards. There must be at least as many nodes as replicas.
func newFounding(nodes []*wire.NodeInfo, replicas int) *wire.Founding {
	cluster := &wire.Cluster{Id: rand.Text(), Settings: config.DefaultSettings()}
	cluster.Settings.Replicas = uint32(replicas)
	for i, info := range slices.SortedFunc(slices.Values(nodes), byAddress) {
		cluster.Members = append(cluster.Members, peer.Member(meta.NodeID(i+1), info))
	}
	cluster.RaiseVersion()
	return &wire.Founding{Cluster: cluster, Founders: chooseFounders(cluster.Members, replicas)}
}

// byAddress orders nodes as a person would: IP addresses and ports by number, names by spelling.
func byAddress(a, b *wire.NodeInfo) int {
	split := func(address string) (netip.Addr, string, int) {
		host, digits, _ := net.SplitHostPort(address)
		ip, _ := netip.ParseAddr(host)
		port, _ := strconv.Atoi(digits)
		return ip, host, port
	}
	ipA, hostA, portA := split(a.Address)
	ipB, hostB, portB := split(b.Address)
	return cmp.Or(ipA.Compare(ipB), cmp.Compare(hostA, hostB), cmp.Compare(portA, portB))
}

// chooseFounders spreads the founders over the zones: each is the lowest id in the zones that have the fewest so far.
func chooseFounders(members []*wire.Member, replicas int) []uint32 {
	var founders []uint32
	left, inZone := slices.Clone(members), map[string]int{}
	for range replicas {
		next := slices.MinFunc(left, func(a, b *wire.Member) int { return cmp.Compare(inZone[a.Zone], inZone[b.Zone]) })
		left = slices.DeleteFunc(left, func(m *wire.Member) bool { return m == next })
		inZone[next.Zone]++
		founders = append(founders, next.Id)
	}
	slices.Sort(founders)
	return founders
}

// membersInOrder gives the order in which every init visits a record's members. Since it is the same for all records,
// a record is only ever stopped by one that has got further, so two cannot block each other.
func membersInOrder(founding *wire.Founding) []*wire.Member {
	return slices.SortedFunc(slices.Values(founding.Cluster.Members), func(a, b *wire.Member) int { return cmp.Compare(a.StoreId, b.StoreId) })
}
