package auth

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/wire"
)

// audience is who may call a method. All need a valid certificate.
type audience int

const (
	nobody audience = iota
	anyUser
	// grantees are those with rights on the keys that the request names.
	grantees
	admins
	nodes
)

var methods = map[string]audience{
	api.Admin_Hello_FullMethodName:                                               anyUser,
	grpc_health_v1.Health_Check_FullMethodName:                                   anyUser,
	grpc_health_v1.Health_List_FullMethodName:                                    anyUser,
	grpc_health_v1.Health_Watch_FullMethodName:                                   anyUser,
	grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName:      anyUser,
	grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName: anyUser,

	// Its answer has no keys, so the scripts that restart nodes need no right.
	api.Admin_CheckStop_FullMethodName: anyUser,

	// Each request on the stream is screened.
	api.Batch_Exchange_FullMethodName: anyUser,

	api.KV_Get_FullMethodName:         grantees,
	api.KV_GetMany_FullMethodName:     grantees,
	api.KV_Put_FullMethodName:         grantees,
	api.KV_Delete_FullMethodName:      grantees,
	api.KV_DeleteRange_FullMethodName: grantees,
	api.KV_Add_FullMethodName:         grantees,
	api.KV_Scan_FullMethodName:        grantees,
	api.KV_Txn_FullMethodName:         grantees,
	api.KV_Revision_FullMethodName:    grantees,
	api.KV_Watch_FullMethodName:       grantees,
	api.KV_Renew_FullMethodName:       grantees,

	api.Admin_Init_FullMethodName:         admins,
	api.Admin_Survey_FullMethodName:       admins,
	api.Admin_Settings_FullMethodName:     admins,
	api.Admin_Set_FullMethodName:          admins,
	api.Admin_Decommission_FullMethodName: admins,
	api.Admin_Compact_FullMethodName:      admins,
	api.Admin_Recover_FullMethodName:      admins,
	api.Admin_Grants_FullMethodName:       admins,
	api.Admin_Grant_FullMethodName:        admins,
	api.Admin_Revoke_FullMethodName:       admins,
	api.Admin_Reinstate_FullMethodName:    admins,
	api.Admin_Bars_FullMethodName:         admins,
	api.Admin_Bar_FullMethodName:          admins,
	api.Admin_Unbar_FullMethodName:        admins,
	api.Admin_LastRestore_FullMethodName:  admins,
	api.Admin_MarkRestore_FullMethodName:  admins,

	wire.Peer_Carry_FullMethodName:        nodes,
	wire.Peer_GossipPacket_FullMethodName: nodes,
	wire.Peer_GossipStream_FullMethodName: nodes,
	wire.Peer_Greet_FullMethodName:        nodes,
	wire.Peer_Offer_FullMethodName:        nodes,
	wire.Peer_Activate_FullMethodName:     nodes,
	wire.Peer_Join_FullMethodName:         nodes,
	wire.Peer_Adopt_FullMethodName:        nodes,
	wire.Peer_Compare_FullMethodName:      nodes,
	wire.Peer_Report_FullMethodName:       nodes,
	wire.Peer_Listen_FullMethodName:       nodes,
	wire.Peer_Trace_FullMethodName:        nodes,
	wire.Peer_Inventory_FullMethodName:    nodes,
	wire.Peer_Compact_FullMethodName:      nodes,
	wire.Peer_Rescue_FullMethodName:       nodes,
	wire.Peer_Traffic_FullMethodName:      nodes,
}

// mayCall judges a call by its method, and by its request unless that is nil. Its error is a gRPC status.
func (u *User) mayCall(method string, request any) error {
	var denial error
	switch r, allowed := u.rights(), methods[method]; {
	case u.barred():
		return status.Error(codes.Unauthenticated, certs.Barred(u.Name).Error())
	case allowed == nobody:
		denial = errNoRule(method)
	case allowed == anyUser:
	case allowed == nodes:
		if !u.IsNode() {
			denial = fmt.Errorf("the user %q is not a node, and only nodes may call %s", u.Name, method)
		}
	case !r.admin && !u.gate.book.View().IsMember() && method == api.Admin_Init_FullMethodName:
		// Waiting would not cure this one.
		denial = fmt.Errorf("the user %q cannot found a cluster; give root's certificate, as with --certs DIR/root", u.Name)
	case !r.admin && !u.gate.book.View().IsMember():
		return status.Error(codes.Unavailable, "the node is not a member of a cluster yet, and knows no grants; root's `shardctl status` says why")
	case allowed == admins:
		denial = r.onCluster()
	case request != nil:
		denial = r.onPlainCall(request)
	}
	if denial != nil {
		return status.Error(codes.PermissionDenied, denial.Error())
	}
	return nil
}
