package etcdapi

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/frontend/observe"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/rpc"
)

const (
	// etcdVersion is the version of etcd whose API this is. Clients choose their features by it.
	etcdVersion = "3.7.0"
	// statusPatience is how long a question about the node's state waits for the revision counter.
	statusPatience = 2 * time.Second
)

const adviceOnHashes = "replicas are compared with `shardctl check`"

var maintenanceService = service{
	desc:   &pb.Maintenance_ServiceDesc,
	server: func(f *Front) any { return &maintenanceServer{front: f} },
	authorize: func(r auth.Rights, request any) error {
		if onlyAsks(request) {
			return r.OnAnyKey()
		}
		return r.OnCluster()
	},
	describe: func(request proto.Message) observe.Request {
		if onlyAsks(request) {
			return observe.Request{Kind: observe.Inspection}
		}
		return observe.Request{Kind: observe.Change}
	},
	declined: map[string]string{
		"Hash": adviceOnHashes, "HashKV": adviceOnHashes, "Snapshot": "use `shardctl backup`",
		"MoveLeader": "each shard has a leader of its own, and a node that is stopped hands its shards over",
		"Downgrade":  "a cluster's version follows that of its nodes, as `shardctl status` shows",
	},
}

// onlyAsks reports whether a request of the Maintenance service changes nothing.
func onlyAsks(request any) bool {
	switch request := request.(type) {
	case *pb.StatusRequest:
		return true
	case *pb.AlarmRequest:
		return request.Action == pb.AlarmRequest_GET
	}
	return false
}

type maintenanceServer struct {
	pb.UnimplementedMaintenanceServer
	front *Front
}

// alarms has one for each node whose disk is full.
func (r roll) alarms() (alarms []*pb.AlarmMember) {
	for _, node := range r.live {
		if node.Full {
			alarms = append(alarms, &pb.AlarmMember{MemberID: uint64(node.Id), Alarm: pb.AlarmType_NOSPACE})
		}
	}
	return alarms
}

// Status describes the node, even while it cannot reach the revision counter. There is no one log, so the revision stands in
// for its index.
func (s *maintenanceServer) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	return once(ctx, s.front, func(ctx context.Context, cluster *kv.Conn) (*pb.StatusResponse, error) {
		found, err := s.front.roll(ctx)
		if err != nil {
			return nil, err
		}
		ctx, cancel := rpc.WithTimeoutAtMost(ctx, statusPatience)
		defer cancel()
		history, err := cluster.EtcdHistory(ctx)
		used, free := s.front.cfg.Disk()
		response := &pb.StatusResponse{
			Header: s.front.header(history.Current), Version: etcdVersion, StorageVersion: etcdVersion, DowngradeInfo: &pb.DowngradeInfo{},
			Leader: uint64(found.leader), RaftTerm: raftTerm, RaftIndex: uint64(history.Current), RaftAppliedIndex: uint64(history.Current),
			DbSize: used, DbSizeInUse: used, DbSizeQuota: used + free,
		}
		if err != nil {
			response.Leader, response.Errors = 0, []string{rpctypes.ErrorDesc(rpctypes.ErrGRPCNoLeader)}
		}
		for _, alarm := range found.alarms() {
			response.Errors = append(response.Errors, alarm.String())
		}
		return response, nil
	})
}

// Alarm lists the alarms. They follow the disks, so there is none to raise by hand, and to clear one does nothing.
func (s *maintenanceServer) Alarm(ctx context.Context, request *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	return once(ctx, s.front, func(ctx context.Context, cluster *kv.Conn) (*pb.AlarmResponse, error) {
		if request.Action == pb.AlarmRequest_ACTIVATE {
			return nil, unimplemented("an alarm is on for as long as a node's disk is full")
		}
		header, err := s.front.freshHeader(ctx, cluster)
		if err != nil || request.Action != pb.AlarmRequest_GET || request.Alarm == pb.AlarmType_CORRUPT {
			return &pb.AlarmResponse{Header: header}, err
		}
		found, err := s.front.roll(ctx)
		return &pb.AlarmResponse{Header: header, Alarms: found.alarms()}, err
	})
}

// Defragment does on this node what shardctl compact does on all. It takes as long as that needs.
func (s *maintenanceServer) Defragment(ctx context.Context, _ *pb.DefragmentRequest) (*pb.DefragmentResponse, error) {
	return &pb.DefragmentResponse{}, s.front.converse(ctx, func(ctx context.Context, _ *kv.Conn) error { return s.front.cfg.Compact(ctx) })
}
