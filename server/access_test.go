package server_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

const etcdDenial = "etcdserver: permission denied"

// rank orders the callers by what they may do with the keys under app/.
type rank int

const (
	asUngranted rank = iota
	// asNeighbour may write elsewhere.
	asNeighbour
	asReader
	asWriter
	asAdmin
	asNode
	asNobody
)

var userOf = map[rank]string{
	asUngranted: "ungranted", asNeighbour: "neighbour", asReader: "reader", asWriter: "writer", asAdmin: "admin", asNode: "node",
}

// probe is a request in protobuf's text form, with the lowest rank that may make it.
type probe struct {
	least   rank
	request string
}

// methodProbes is by method, or else by service. A method that is in neither fails the test, and so does one that the
// node has no rule for, since it then refuses everyone.
var methodProbes = map[string][]probe{
	"grpc.health.v1.Health":                    {{asUngranted, ""}},
	"grpc.reflection.v1.ServerReflection":      {{asUngranted, ""}},
	"grpc.reflection.v1alpha.ServerReflection": {{asUngranted, ""}},
	"shardd.wire.v1.Peer":                      {{asNode, ""}},
	"shardd.v1.Admin":                          {{asAdmin, ""}},
	"shardd.v1.Admin.Hello":                    {{asUngranted, ""}},
	"shardd.v1.Admin.CheckStop":                {{asUngranted, `targets{name:"n1"}`}},
	"shardd.v1.Admin.RevisionAt":               {{asUngranted, ""}},
	"shardd.v1.Batch.Exchange":                 {{asUngranted, ""}},

	"shardd.v1.KV.Get":         {{asReader, `key:"app/k"`}, {asAdmin, `key:"app"`}, {asAdmin, `key:"app0"`}},
	"shardd.v1.KV.GetMany":     {{asReader, `keys:["app/a","app/b"]`}, {asAdmin, `keys:["app/a","z"]`}},
	"shardd.v1.KV.Put":         {{asWriter, `key:"app/k"`}, {asAdmin, `key:"z"`}},
	"shardd.v1.KV.Delete":      {{asWriter, `key:"app/k"`}, {asAdmin, `key:"z"`}},
	"shardd.v1.KV.Add":         {{asWriter, `key:"app/n"`}, {asAdmin, `key:"z"`}},
	"shardd.v1.KV.Renew":       {{asWriter, `key:"app/k"`}, {asAdmin, `key:"z"`}},
	"shardd.v1.KV.DeleteRange": {{asWriter, `prefix:"app/"`}, {asAdmin, `start:"app/" end:"app1"`}, {asAdmin, `all:true`}},
	"shardd.v1.KV.Scan":        {{asReader, `prefix:"app/"`}, {asAdmin, `prefix:"app"`}, {asAdmin, `start:"app/"`}, {asAdmin, ""}},
	"shardd.v1.KV.Sizes":       {{asReader, `prefix:"app/" delimiter:"/"`}, {asAdmin, `prefix:"app"`}, {asAdmin, ""}},
	"shardd.v1.KV.Revision":    {{asReader, `prefix:"app/"`}, {asAdmin, ""}},
	"shardd.v1.KV.Watch":       {{asReader, `key:"app/k"`}, {asReader, `prefix:"app/"`}, {asAdmin, `key:"z"`}, {asAdmin, ""}},
	"shardd.v1.KV.Txn": {
		{asReader, `if{key:"app/k" revision:0} then{get:"app/k"}`},
		{asWriter, `then{put:"app/k"}`}, {asWriter, `else{delete:"app/k"}`}, {asWriter, `then{add:"app/n"}`},
		{asAdmin, `if{key:"z" value:"guess"} then{put:"app/k"}`}, {asAdmin, `then{put:"app/k"} else{get:"z"}`},
	},

	"etcdserverpb.KV.Range":       etcdRangeProbes,
	"etcdserverpb.KV.RangeStream": etcdRangeProbes,
	"etcdserverpb.KV.Put":         {{asWriter, `key:"app/k"`}, {asAdmin, `key:"z"`}},
	"etcdserverpb.KV.DeleteRange": {{asWriter, `key:"app/" range_end:"app0"`}, {asAdmin, `key:"app/z" range_end:"\0"`}, {asAdmin, `key:"z"`}},
	"etcdserverpb.KV.Compact":     {{asAdmin, ""}},
	"etcdserverpb.KV.Txn": {
		{asNeighbour, ""}, {asReader, `compare{key:"app/k"} success{request_range{key:"app/k"}}`},
		{asWriter, `success{request_put{key:"app/k"}}`}, {asWriter, `failure{request_delete_range{key:"app/k"}}`},
		{asAdmin, `compare{key:"app/k" range_end:"b"}`}, {asAdmin, `failure{request_txn{compare{key:"z"}}}`},
		{asAdmin, `success{request_txn{failure{request_put{key:"z"}}}}`}, {asAdmin, `failure{request_range{key:"z"}}`},
	},
	"etcdserverpb.Watch": {
		{asReader, `create_request{key:"app/" range_end:"app0"}`}, {asAdmin, `create_request{key:"z"}`},
		{asAdmin, `create_request{key:"app/" range_end:"\0"}`},
	},
	// What a lease's keys add to this is tested with the leases.
	"etcdserverpb.Lease":                  {{asNeighbour, ""}},
	"etcdserverpb.Cluster.MemberList":     {{asNeighbour, ""}},
	"etcdserverpb.Maintenance.Status":     {{asNeighbour, ""}},
	"etcdserverpb.Maintenance.Alarm":      {{asNeighbour, ""}, {asAdmin, "action:DEACTIVATE"}},
	"etcdserverpb.Maintenance.Defragment": {{asAdmin, ""}},
	// The rest of these only say what to use instead, or that there are no passwords.
	"etcdserverpb.Cluster":     {{asUngranted, ""}},
	"etcdserverpb.Maintenance": {{asUngranted, ""}},
	"etcdserverpb.Auth":        {{asUngranted, ""}},
}

var etcdRangeProbes = []probe{
	{asReader, `key:"app/k"`}, {asReader, `key:"app/" range_end:"app0"`}, {asAdmin, `key:"z"`}, {asAdmin, `key:"app/" range_end:"\0"`},
}

// transactionProbes go into both a batch of writes and a Coordinate.
var transactionProbes = []probe{
	{asReader, `conditions{key:"app/k" revision:0} then{kind:HOLD key:"app/k"} scanned{start:"app/" end:"app0"}`},
	{asWriter, `then{key:"app/k"}`},
	{asWriter, `otherwise{kind:DELETE key:"app/k"}`},
	{asAdmin, `then{key:"app/k"} conditions{key:"z" value:"guess"}`},
	{asAdmin, `then{key:"app/k"} otherwise{kind:HOLD key:"z"}`},
	{asAdmin, `then{key:"app/k"} scanned{start:"app/"}`},
}

// requestProbes is by the field of Request.op. One that is not listed must be for admins, and fails the test if it has no rule.
func requestProbes() map[protoreflect.Name][]probe {
	probes := map[protoreflect.Name][]probe{
		"gets":   {{asReader, `keys:"app/k"`}, {asAdmin, `keys:["app/k","z"]`}},
		"scan":   {{asReader, `start:"app/" end:"app0"`}, {asAdmin, `start:"app/"`}, {asAdmin, `end:"app0" reverse:true`}},
		"read":   {{asReader, `keys:"app/k" fresh:true`}, {asAdmin, `keys:"z" fresh:true`}, {asAdmin, `span{start:"app/"} fresh:true`}},
		"poll":   {{asReader, `spans{start:"app/" end:"app0"}`}, {asAdmin, `spans{start:"app/" end:"app0"} spans{start:"z"}`}},
		"pin":    {{asReader, `start:"app/" end:"b"`}, {asAdmin, `start:"z"`}},
		"locate": {{asNeighbour, `key:"app/k"`}},
	}
	probes["claim"] = []probe{{asWriter, `key:"app/k" id:1`}, {asAdmin, `key:"z" id:1`}}
	probes["read_clock"] = []probe{{asNeighbour, ""}}
	probes["scan"] = append(probes["scan"],
		probe{asReader, `start:"app/" end:"app0" revision:1 sizes:true`}, probe{asAdmin, `start:"app/" revision:1 sizes:true`},
		probe{asWriter, `start:"app/" end:"app0" deleting{start:"app/" end:"app0"}`}, probe{asAdmin, `start:"app/" end:"app0" deleting{}`})
	for number := range wire.Write_Kind_name {
		least := asWriter
		switch kind := api.Write_Kind(number); {
		case kind == api.Write_TRANSACT:
			continue
		case kind == api.Write_HOLD:
			least = asReader
		case kind == api.Write_SEAL:
			least = asAdmin
		case kind >= api.Write_Kind(wire.Write_EXPIRE) && kind <= api.Write_FORGET, kind == api.Write_Kind(wire.Write_RETIME), kind >= api.Write_HALT && kind <= api.Write_RESUME,
			kind >= api.Write_LEASE_GRANT && kind <= api.Write_LEASE_CLOSE:
			least = asNobody
		}
		probes["writes"] = append(probes["writes"],
			probe{least, fmt.Sprintf(`writes{kind:%d key:"app/k"}`, number)}, probe{max(least, asAdmin), fmt.Sprintf(`writes{kind:%d key:"z"}`, number)})
	}
	rows := meta.Rows{}.Append(meta.Row{Key: []byte("app/k")}).Append(meta.Row{Key: []byte("z")})
	probes["writes"] = append(probes["writes"], probe{asAdmin, fmt.Sprintf(`writes{kind:LOAD key:"app/k" value:%q}`, rows)})
	restored := meta.Rows{}.Append(meta.Row{Key: []byte("app/k"), Revision: 1, EtcdFields: meta.EtcdFields{Created: 1, Puts: 1}})
	probes["writes"] = append(probes["writes"], probe{asAdmin, fmt.Sprintf(`writes{kind:LOAD key:"app/k" value:%q}`, restored)})
	for _, t := range transactionProbes {
		write := fmt.Sprintf(`writes{kind:TRANSACT key:"app/k" transaction{%s}}`, t.request)
		probes["writes"] = append(probes["writes"], probe{t.least, write})
		probes["coordinate"] = append(probes["coordinate"], probe{t.least, "writes{" + write + "}"})
	}
	return probes
}

func TestEveryMethodAndRequestAgainstEveryRight(t *testing.T) {
	r := newSecureRig(t, "ungranted", "neighbour", "reader", "writer", "admin")
	r.etcd = true // Such a cluster serves all that another does, and more.
	nodes := r.cluster(2, 1)
	r.grant(nodes[0], "neighbour", client.RightWrite, "other/")
	r.grant(nodes[0], "reader", client.RightRead, "app/")
	r.grant(nodes[0], "writer", client.RightWrite, "app/")
	r.grant(nodes[0], "admin", client.RightAdmin, "")
	home, err := r.dial(nodes[0]).Admin().Locate(r.ctx, "app/k")
	r.must(err)
	// This node forwards and relays.
	far := nodes[2-home.Leader]
	conns, direct := map[rank]*grpc.ClientConn{}, map[rank]*grpc.ClientConn{}
	for who, user := range userOf {
		conns[who], direct[who] = r.plainAs(far, user), r.plainAs(nodes[home.Leader-1], user)
	}
	strangers := map[string]credentials.TransportCredentials{
		"requires TLS":      insecure.NewCredentials(),
		"no certificate":    credentials.NewTLS(r.stockTLS("")),
		"unknown authority": credentials.NewTLS(r.stockTLS(r.authority() + "/node")),
	}

	methods := r.methodsOf(conns[asAdmin])
	for cause, security := range strangers {
		for _, method := range methods {
			stranger := r.plainWith(far, security) // The node soon closes such a connection.
			r.wantStatus(r.call(stranger, method, ""), codes.Unauthenticated, cause)
			r.must(stranger.Close())
		}
	}
	for _, method := range methods {
		probes := methodProbes[string(method.FullName())]
		if probes == nil {
			probes = methodProbes[string(method.Parent().FullName())]
		}
		if probes == nil {
			t.Errorf("%s is not in this test", method.FullName())
		}
		for _, p := range probes {
			for who, conn := range conns {
				r.wantVerdict(who, p, string(method.FullName()), denialIn(r.call(conn, method, p.request)))
			}
		}
	}

	ops, listed := (&api.Request{}).ProtoReflect().Descriptor().Oneofs().ByName("op").Fields(), requestProbes()
	for i := range ops.Len() {
		op := ops.Get(i).Name()
		if listed[op] == nil {
			listed[op] = []probe{{asAdmin, ""}}
		}
		for _, p := range listed[op] {
			request := fmt.Sprintf("shard:%d %s{%s}", meta.FirstShard, op, p.request)
			for who := asUngranted; who <= asAdmin; who++ {
				// To claim to be a node, or another user, changes nothing.
				claims := []string{rpc.CallerNodeKey, "1", rpc.CoordinatorKey, "1", rpc.UserKey, "root"}
				r.wantVerdict(who, p, string(op), r.denialOf(direct[who], request, claims...))
				r.wantVerdict(who, p, "relayed "+string(op), r.denialOf(conns[who], request, append(claims, rpc.NodeKey, fmt.Sprint(uint32(home.Leader)), rpc.RelayKey, "1")...))
			}
		}
	}
	system := fmt.Sprintf("shard:%d gets{keys:%q}", meta.SystemShard, meta.ClusterKey)
	r.wantVerdict(asAdmin, probe{asNode, system}, "the system shard", r.denialOf(conns[asAdmin], system, rpc.CallerNodeKey, "1"))
	r.wantVerdict(asNode, probe{asNode, system}, "the system shard", r.denialOf(conns[asNode], system, rpc.CallerNodeKey, "1"))
}

// methodsOf asks the node itself which services it has.
func (r *rig) methodsOf(conn *grpc.ClientConn) (methods []protoreflect.MethodDescriptor) {
	stream, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(r.ctx)
	r.must(err)
	r.must(stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}))
	listing, err := stream.Recv()
	r.must(err)
	for _, service := range listing.GetListServicesResponse().GetService() {
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service.Name))
		r.must(err)
		for all, i := found.(protoreflect.ServiceDescriptor).Methods(), 0; i < all.Len(); i++ {
			methods = append(methods, all.Get(i))
		}
	}
	if len(methods) < len(methodProbes) {
		r.Fatalf("the node lists only %d methods", len(methods))
	}
	return methods
}

// call sends one request to a method of any shape, and gives the error in place of its first response.
func (r *rig) call(conn *grpc.ClientConn, method protoreflect.MethodDescriptor, text string) error {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	request := dynamicpb.NewMessage(method.Input())
	r.must(prototext.Unmarshal([]byte(text), request))
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()))
	r.must(err)
	_, _ = stream.SendMsg(request), stream.CloseSend() // Their failures show in the response.
	response := dynamicpb.NewMessage(method.Output())
	err = stream.RecvMsg(response)
	if reason := method.Output().Fields().ByName("cancel_reason"); err == nil && reason != nil && strings.HasSuffix(response.Get(reason).String(), etcdDenial) {
		return rpctypes.ErrGRPCPermissionDenied // One of etcd's watches is denied in a response, and its stream goes on.
	}
	return err
}

// denialIn leaves out the refusal of a Peer call that sends no NodeInfo, which comes only after the gate.
func denialIn(err error) string {
	s := status.Convert(err)
	if s.Code() == codes.Unauthenticated || s.Code() == codes.PermissionDenied && !strings.Contains(s.Message(), "use shardd.v1.KV") {
		return s.Message()
	}
	return ""
}

// ask sends one request on a stream of its own.
func (r *rig) ask(conn *grpc.ClientConn, request *api.Request, pairs ...string) (*api.Reply, error) {
	ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(r.ctx, pairs...))
	defer cancel()
	stream, err := api.NewBatchClient(conn).Exchange(ctx)
	r.must(err)
	first, err := stream.Recv()
	r.must(err)
	request = proto.CloneOf(request)
	for _, write := range request.GetWrites().GetWrites() {
		write.Sequence, write.FirstSentUptime = 1, first.Uptime
	}
	r.must(stream.Send(&api.RequestFrame{Requests: []*api.Request{request}}))
	for {
		if frame, err := stream.Recv(); err != nil {
			return nil, err
		} else if len(frame.Replies) > 0 {
			return frame.Replies[0], nil
		}
	}
}

func (r *rig) denialOf(conn *grpc.ClientConn, text string, pairs ...string) string {
	request := &api.Request{}
	r.must(prototext.Unmarshal([]byte(text), request))
	if writes := request.GetWrites(); writes != nil {
		writes.Session = []byte(rand.Text()[:16])
	}
	reply, err := r.ask(conn, request, pairs...)
	if reason := reply.GetRefusal().GetReason(); reason == api.Refusal_DENIED || reason == api.Refusal_NO_GRANTS {
		return reply.Refusal.Message
	}
	if i := slices.IndexFunc(reply.GetResults(), func(result *api.Result) bool { return result.Outcome == api.Outcome_DENIED }); i >= 0 {
		return reply.Results[i].Reason
	}
	return denialIn(err)
}

func (r *rig) wantVerdict(who rank, p probe, what, denial string) {
	r.Helper()
	switch user := userOf[who]; {
	case who >= p.least && denial != "":
		r.Errorf("%s {%s} is denied to %s: %s", what, p.request, user, denial)
	case who < p.least && denial == "":
		r.Errorf("%s {%s} is allowed to %s", what, p.request, user)
	case strings.HasPrefix(what, "etcdserverpb."):
		if denial != "" && denial != etcdDenial {
			r.Errorf("%s {%s} is denied to %s in other words than etcd's: %s", what, p.request, user, denial)
		}
	case who < p.least && p.least <= asAdmin && !strings.Contains(denial, fmt.Sprintf("user %q lacks the", user)):
		r.Errorf("%s {%s} is denied to %s without saying what they lack: %s", what, p.request, user, denial)
	}
}
