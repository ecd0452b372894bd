package conn

import (
	"context"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Answers reports whether this end can reach a member at its address, whatever the other nodes can.
func (c *Conn) Answers(ctx context.Context, node meta.NodeID) (address string, answers bool) {
	if address = c.dialer.address(node); address == "" {
		return "", false
	}
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	g := c.greet(ctx, address)
	defer g.close()
	return address, meta.NodeID(g.hello.GetNode()) == node
}

// Recover has some node plan a recovery or carry one out, and joins the parts of its answer.
func (c *Conn) Recover(ctx context.Context, request *api.RecoverRequest) (whole *api.RecoverResponse, err error) {
	call := func(ctx context.Context, admin api.AdminClient) error {
		whole = &api.RecoverResponse{}
		parts, err := admin.Recover(ctx, request)
		if err != nil {
			return err
		}
		return receiveAll(parts, func(part *api.RecoverResponse) {
			whole.WriteOff, whole.Losses = append(whole.WriteOff, part.WriteOff...), append(whole.Losses, part.Losses...)
		})
	}
	if request.Apply {
		// A second attempt would not know which losses the first had dealt with.
		err = c.change(ctx, once, call)
	} else {
		err = c.onAnyMember(ctx, persistent, call)
	}
	return whole, err
}
