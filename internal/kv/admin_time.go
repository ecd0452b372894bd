package kv

import (
	"context"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Now is the cluster's time of day, by which keys expire.
func (a *Admin) Now(ctx context.Context) (meta.Time, error) {
	response, err := Ask(ctx, a, api.AdminClient.RevisionAt, &api.RevisionAtRequest{})
	return meta.Time(response.GetNow()), err
}

// RevisionAt finds the revision that the cluster had at a time. A node that was down then, or has restarted since, may not
// know that for sure. The other members are then asked too, and the one that knows best is believed.
func (a *Admin) RevisionAt(ctx context.Context, request *api.RevisionAtRequest) (meta.Revision, error) {
	best, err := Ask(ctx, a, api.AdminClient.RevisionAt, request)
	if err != nil {
		return 0, fmt.Errorf("find the revision at that time: %w", err)
	}
	if best.Certainty < api.RevisionAtResponse_WITNESSED {
		best = a.surestRevisionAt(ctx, request, best)
	}
	if best.Certainty == api.RevisionAtResponse_UNKNOWN {
		return 0, fmt.Errorf("%w: no revision is known for that time: %s", ErrInvalid, best.Unknown)
	}
	return meta.Revision(best.Revision), nil
}

// surestRevisionAt asks the members within reach for a better answer than one that it is given.
func (a *Admin) surestRevisionAt(ctx context.Context, request *api.RevisionAtRequest, best *api.RevisionAtResponse) *api.RevisionAtResponse {
	ctx, cancel := a.life.bind(ctx)
	defer cancel()
	for h := range a.members(ctx, a.dialer.anyAddresses("")) {
		var other *api.RevisionAtResponse
		if err := callWhileAlive(ctx, h, unary(api.AdminClient.RevisionAt, request, &other)); err == nil && surer(other, best) {
			best = other
		}
		if best.Certainty == api.RevisionAtResponse_WITNESSED {
			break
		}
	}
	return best
}

func surer(a, b *api.RevisionAtResponse) bool {
	return a.Certainty > b.Certainty || a.AtLeast && a.Revision > b.Revision
}
