package kv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/rpc"
)

// lookTimeout is how long a brief call looks for a node that answers.
const lookTimeout = 3 * time.Second

// effort is how hard a call tries to get an answer.
type effort int

const (
	// persistent looks for a node, and sends again after an unanswered attempt, until its context ends.
	persistent effort = iota
	// brief is persistent, but fails with context.DeadlineExceeded once no node has answered for lookTimeout.
	brief
	// once is never sent again, since a repeat could undo what somebody else has done meanwhile.
	once
)

// adminCall returns gRPC's errors.
type adminCall func(context.Context, api.AdminClient) error

// adminMethod is one such as api.AdminClient.Settings.
type adminMethod[Request, Response any] func(api.AdminClient, context.Context, Request, ...grpc.CallOption) (Response, error)

func unary[Request, Response any](method adminMethod[Request, Response], request Request, response *Response) adminCall {
	return func(ctx context.Context, admin api.AdminClient) (err error) {
		*response, err = method(admin, ctx, request)
		return err
	}
}

// ask calls a method that changes nothing, on any member.
func ask[Request, Response any](ctx context.Context, c *Conn, method adminMethod[Request, Response], request Request) (response Response, err error) {
	err = c.onAnyMember(ctx, persistent, unary(method, request, &response))
	return response, err
}

// order calls a method that changes the cluster record.
func order[Request, Response any](
	ctx context.Context, c *Conn, how effort, method adminMethod[Request, Response], request Request,
) (response Response, err error) {
	err = c.change(ctx, how, unary(method, request, &response))
	return response, err
}

// receiveAll reads a stream to its end.
func receiveAll[Part any](stream grpc.ServerStreamingClient[Part], take func(*Part)) error {
	for {
		part, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		take(part)
	}
}

var refusals = []codes.Code{codes.InvalidArgument, codes.Aborted, codes.PermissionDenied, codes.Unauthenticated}

// noting sets uncertain after any attempt that may have changed something. Only a node's own refusal shows that it did not.
func noting(uncertain *bool, call adminCall) adminCall {
	return func(ctx context.Context, admin api.AdminClient) error {
		err := call(ctx, admin)
		code := status.Code(err)
		*uncertain = *uncertain || !slices.Contains(refusals, code) && !rpc.IsUnleased(err)
		return err
	}
}

// change makes a call that changes the cluster record.
func (c *Conn) change(ctx context.Context, how effort, call adminCall) error {
	uncertain := false
	err := c.onAnyMember(ctx, how, noting(&uncertain, call))
	if err != nil && uncertain {
		return InPart(err, "the change may have been made, and is safe to repeat")
	}
	return err
}

// onAnyMember is onAnyNode for a call that needs an initialised cluster.
func (c *Conn) onAnyMember(ctx context.Context, how effort, call adminCall) error {
	if err := c.begin(ctx); err != nil {
		return err
	}
	return c.onAnyNode(ctx, how, call)
}

// onAnyNode makes a call on a node that answers, and again on another if that one dies or freezes and how allows it.
func (c *Conn) onAnyNode(ctx context.Context, how effort, call adminCall) error {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	var unleased error
	for {
		g, err := c.look(ctx, how)
		if err != nil && unleased != nil && ctx.Err() != nil {
			return fmt.Errorf("%w (%w)", unleased, c.cause(ctx))
		}
		if err != nil {
			return err
		}
		err = whileAlive(ctx, g, call)
		g.close()
		if rpc.IsUnleased(err) {
			unleased = errNodeRefused(g, err)
			g, err = c.onOtherMembers(ctx, g, err, call)
		}
		if rpc.IsUnleased(err) {
			if how == once {
				return unleased
			}
			if !flow.Sleep(ctx, helloPause) {
				return fmt.Errorf("%w (%w)", unleased, c.cause(ctx))
			}
			continue
		}
		switch s := status.Convert(err); s.Code() {
		case codes.OK:
			return nil
		case codes.InvalidArgument, codes.NotFound:
			return fmt.Errorf("%w: %s", ErrInvalid, s.Message())
		case codes.PermissionDenied, codes.Unauthenticated:
			return fmt.Errorf("%w: %s", ErrPermission, s.Message())
		case codes.Aborted, codes.Unknown:
			return fmt.Errorf("%w: %s", ErrUnavailable, s.Message())
		case codes.Unavailable, codes.Canceled, codes.DeadlineExceeded:
			if how == once && ctx.Err() == nil {
				return fmt.Errorf("%w: the node at %s did not finish its answer [%s]", ErrUnavailable, g.address, rootCause(err))
			}
			if !flow.Sleep(ctx, helloPause) {
				return fmt.Errorf("%w: the node at %s did not finish its answer [%s] (%w); allow more time, or try another endpoint",
					ErrUnavailable, g.address, rootCause(err), c.cause(ctx))
			}
		default:
			return errNodeRefused(g, err)
		}
	}
}

func errNodeRefused(g greeting, refusal error) error {
	return fmt.Errorf("%w: the node at %s refused: %s", ErrUnavailable, g.address, status.Convert(refusal).Message())
}

// onOtherMembers follows the refusal of a node that has no lease. That node may be cut off, yet it answers Hello as well
// as any. So this offers the call to each other member until one admits it, and gives the last outcome and whose it is.
func (c *Conn) onOtherMembers(ctx context.Context, last greeting, outcome error, call adminCall) (greeting, error) {
	looking, stopLooking := context.WithTimeout(ctx, lookTimeout)
	defer stopLooking()
	asked := []uint32{last.hello.Node}
	for g := range c.greetEach(looking, c.dialer.allAddresses()) {
		untried := g.hello.GetPhase() == api.HelloResponse_MEMBER && !slices.Contains(asked, g.hello.Node)
		if untried && rpc.IsUnleased(outcome) && ctx.Err() == nil {
			asked = append(asked, g.hello.Node)
			last, outcome = g, whileAlive(ctx, g, call)
		}
		if !rpc.IsUnleased(outcome) {
			stopLooking()
		}
		g.close()
	}
	return last, outcome
}

func (c *Conn) look(ctx context.Context, how effort) (greeting, error) {
	if how != brief {
		return c.reach(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	return c.reach(ctx)
}

// whileAlive gives a call any time that it needs, for as long as its node answers Hello.
func whileAlive(ctx context.Context, g greeting, call adminCall) error {
	admin := api.NewAdminClient(g.socket)
	var watchdog sync.WaitGroup
	defer watchdog.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog.Go(func() {
		defer cancel()
		for alive := true; alive && flow.Sleep(ctx, directPatience); {
			ping, done := context.WithTimeout(ctx, helloTimeout+g.took)
			reads := g.socket.watchdog.Reads()
			_, err := admin.Hello(ping, &api.HelloRequest{})
			// On a slow link, the Hello's answer may be queued behind the call's.
			alive = err == nil || ping.Err() != nil && g.socket.watchdog.Reads() > reads
			done()
		}
	})
	return call(ctx, admin)
}
