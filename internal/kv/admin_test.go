package kv

import (
	"context"
	"errors"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/rpc"
)

func (m *mock) Revoke(context.Context, *api.RevokeRequest) (*api.RevokeResponse, error) {
	if m.cutOff.Load() {
		return nil, rpc.RefuseUnleased(errors.New("this node is cut off"))
	}
	return &api.RevokeResponse{}, nil
}

func TestAnAdminsCallLeavesAnEndpointThatIsCutOff(t *testing.T) {
	t.Parallel()
	endpoint, other := startMock(t, member), startMock(t, member)
	endpoint.id.Store(1)
	endpoint.cutOff.Store(true)
	other.id.Store(2)
	c := dial(t, endpoint.address)
	c.dialer.learn([]*api.NodeAddress{{Id: 2, Address: other.address}})
	grant := &api.Grant{User: "alice", Right: api.Right_READ}
	if _, err := Order(hangGuard(t), c.Admin, Once, api.AdminClient.Revoke, &api.RevokeRequest{Grant: grant}); err != nil {
		t.Fatal(err)
	}

	other.cutOff.Store(true)
	_, err := Order(hangGuard(t), c.Admin, Once, api.AdminClient.Revoke, &api.RevokeRequest{Grant: grant})
	wantError(t, err, ErrUnavailable, endpoint.address, "this node is cut off")
	if errors.Is(err, ErrUnknownOutcome) {
		t.Errorf("a revoke that every node has refused gives %v", err)
	}
}
