package auth

import (
	"context"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// fixedLease is held unless the node is cut off.
type fixedLease struct{ cutOff bool }

func (l *fixedLease) Check() (held, cutOff bool) { return !l.cutOff, l.cutOff }

func (l *fixedLease) AwaitStart(context.Context) error { return nil }

func (l *fixedLease) Await(context.Context) error {
	if l.cutOff {
		return config.ErrCutOff
	}
	return nil
}

func TestANodeThatIsCutOffServesOnlyRoot(t *testing.T) {
	gate := gateWith(alice(api.Right_ADMIN, ""))
	for name, served := range map[string]bool{"alice": false, "root": true} {
		user := &User{Name: name, gate: gate}
		gate.lease = &fixedLease{cutOff: true}
		for what, got := range map[string]bool{
			"a KV call":       user.mayCallNow(t.Context(), gate.ruleFor(api.KV_Get_FullMethodName), &api.GetRequest{}) == nil,
			"an admin's call": !rpc.IsUnleased(user.mayCallNow(t.Context(), gate.ruleFor(api.Admin_Recover_FullMethodName), nil)),
			"a frame":         user.AwaitLease(t.Context()) == nil,
		} {
			if got != served {
				t.Errorf("that %s of %s is served is %v", what, name, got)
			}
		}
	}
}

func TestABarredCertificateHasNoRights(t *testing.T) {
	gate := gateWith()
	gate.book.SetRecord(&wire.Cluster{Revision: 1, Barred: []*api.Certificate{{Fingerprint: "leaked"}}})
	user := &User{Name: "root", Key: "leaked", gate: gate}
	if err := user.mayCall(gate.ruleFor(api.Admin_Hello_FullMethodName), nil); status.Code(err) != codes.Unauthenticated {
		t.Errorf("a call gives %v", err)
	}
	if r := user.Rights(); r.OnKeys(api.Right_READ, []byte("k")) == nil {
		t.Error("a stream that was open is still served")
	}
}

func TestAWithheldGrantGivesNothing(t *testing.T) {
	grant := alice(api.Right_ADMIN, "")
	grant.Withheld = true
	if r := gateWith(grant).rightsOf("alice"); r.OnCluster() == nil || r.OnKeys(api.Right_READ, []byte("k")) == nil {
		t.Errorf("the rights are %+v", r)
	}
}
