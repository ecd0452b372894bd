package auth

import (
	"errors"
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

// audience is who may call a method. Every caller needs a valid certificate.
type audience int

const (
	nobody audience = iota
	anyUser
	// grantees are the users who have the rights that the method's front end asks for.
	grantees
	admins
	nodes
)

// FrontEnd is how a gRPC service for keys states which rights its calls need.
type FrontEnd struct {
	// Methods are the full names of the service's methods.
	Methods []string
	// Authorize asks rights for all that a request needs, and returns the first denial. For a request that it does not
	// know it must return [NoRule].
	Authorize func(rights Rights, request any) error
	// RequestID points at the id by which a request is deduplicated, or is nil if the request has none.
	RequestID func(request any) *string
	// DenialText, unless empty, is all that a caller is told of a denial, for clients that know errors by their texts.
	DenialText string
}

// rule says who may call one method.
type rule struct {
	method   string
	audience audience
	// frontEnd is nil unless the audience is grantees.
	frontEnd *FrontEnd
}

// newRules gives a rule to each method of the front ends, of fixedAudiences, and of the Peer service, which is only for
// nodes.
func newRules(frontEnds []FrontEnd) map[string]rule {
	rules := map[string]rule{}
	for _, frontEnd := range frontEnds {
		for _, method := range frontEnd.Methods {
			rules[method] = rule{audience: grantees, frontEnd: &frontEnd}
		}
	}
	for method, audience := range fixedAudiences {
		rules[method] = rule{audience: audience}
	}
	peerService := "/" + wire.Peer_ServiceDesc.ServiceName + "/"
	for _, method := range wire.Peer_ServiceDesc.Methods {
		rules[peerService+method.MethodName] = rule{audience: nodes}
	}
	for _, stream := range wire.Peer_ServiceDesc.Streams {
		rules[peerService+stream.StreamName] = rule{audience: nodes}
	}
	return rules
}

// ruleFor gives a method's rule. The audience of an unknown method is nobody.
func (g *Gate) ruleFor(method string) rule {
	found := g.rules[method]
	found.method = method
	return found
}

// fixedAudiences has the methods whose audience does not depend on the request.
var fixedAudiences = map[string]audience{
	api.Admin_Hello_FullMethodName:                                               anyUser,
	grpc_health_v1.Health_Check_FullMethodName:                                   anyUser,
	grpc_health_v1.Health_List_FullMethodName:                                    anyUser,
	grpc_health_v1.Health_Watch_FullMethodName:                                   anyUser,
	grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName:      anyUser,
	grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName: anyUser,

	// The answer has no keys, so the scripts that restart nodes need no right.
	api.Admin_CheckStop_FullMethodName: anyUser,

	// Nor has this one, and whoever may read a key may read it at a time.
	api.Admin_RevisionAt_FullMethodName: anyUser,

	// Package batchapi authorizes each request on the stream.
	api.Batch_Exchange_FullMethodName: anyUser,

	api.Admin_Init_FullMethodName:         admins,
	api.Admin_Survey_FullMethodName:       admins,
	api.Admin_Top_FullMethodName:          admins,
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

	api.Admin_ListLeases_FullMethodName:    admins,
	api.Admin_RestoreLeases_FullMethodName: admins,
	api.Admin_EnrolLeases_FullMethodName:   admins,
}

// mayCall authorizes a call by its method's rule, and by its request unless that is nil. It goes by the node's copy of the
// record, however old. The error is a gRPC status.
func (u *User) mayCall(rule rule, request any) error {
	var denial error
	switch r, allowed := u.Rights(), rule.audience; {
	case u.barred():
		return status.Error(codes.Unauthenticated, certs.Barred(u.Name).Error())
	case allowed == nobody:
		denial = NoRule(rule.method)
	case allowed == anyUser:
	case allowed == nodes:
		if !u.IsNode() {
			denial = fmt.Errorf("the user %q is not a node, and only nodes may call %s", u.Name, rule.method)
		}
	case !r.admin && !u.gate.book.View().IsMember() && rule.method == api.Admin_Init_FullMethodName:
		// This is a denial and not Unavailable, since waiting would not cure it.
		denial = fmt.Errorf("the user %q cannot found a cluster; give root's certificate, as with --certs DIR/root", u.Name)
	case !r.admin && !u.gate.book.View().IsMember():
		return status.Error(codes.Unavailable, "the node is not a member of a cluster yet, and knows no grants; root's `shardctl status` says why")
	case allowed == admins:
		denial = r.OnCluster()
	case request != nil:
		denial = rule.frontEnd.Authorize(r, request)
	}
	return rule.refuse(denial)
}

// refuse turns the reason for a denial into the error of a call. It returns nil for nil.
func (r rule) refuse(denial error) error {
	switch {
	case denial == nil:
		return nil
	case r.frontEnd != nil && r.frontEnd.DenialText != "":
		return &terseDenial{error: denial, told: status.New(codes.PermissionDenied, r.frontEnd.DenialText)}
	}
	return status.Error(codes.PermissionDenied, denial.Error())
}

// terseDenial is a denial whose reason only the audit log gets.
type terseDenial struct {
	error
	told *status.Status
}

func (d *terseDenial) GRPCStatus() *status.Status { return d.told }

// ReasonOf gives the whole reason for a call's refusal, of which the caller may have been told less.
func ReasonOf(refusal error) string {
	if terse, ok := errors.AsType[*terseDenial](refusal); ok {
		return terse.Error()
	}
	return status.Convert(refusal).Message()
}
