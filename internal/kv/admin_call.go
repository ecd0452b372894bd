package kv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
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

const (
	// findTimeout is how long a brief call looks for a node that answers, and how long any call looks for other members.
	findTimeout = 3 * time.Second
	// While a node serves an admin call, it is pinged every pingInterval. It has pingTimeout to answer, on top of the time
	// that its handshake took.
	pingInterval = 250 * time.Millisecond
	pingTimeout  = time.Second
)

// Admin makes calls of the Admin service. Any node can serve those, so they do not pass through the dispatcher: each
// call finds a node that answers, and uses a connection of its own.
type Admin struct {
	life      *lifetime
	dialer    *dialer
	discovery *discovery
}

// RetryPolicy is how hard an admin call tries to get an answer.
type RetryPolicy int

const (
	// Persistent looks for a node, and sends the call again if it goes unanswered, until the context ends.
	Persistent RetryPolicy = iota
	// Once never sends a call again that may have arrived, since a repeat could undo what somebody else has done meanwhile.
	Once
	// brief is like Persistent, but fails with context.DeadlineExceeded once no node has answered for findTimeout.
	brief
)

// AdminMethod is a method of the Admin service, such as api.AdminClient.Settings.
type AdminMethod[Request, Response any] func(api.AdminClient, context.Context, Request, ...grpc.CallOption) (Response, error)

// Ask calls a method that changes nothing, on any member.
func Ask[Request, Response any](
	ctx context.Context, a *Admin, method AdminMethod[Request, Response], request Request,
) (response Response, err error) {
	err = a.onAnyMember(ctx, unary(method, request, &response))
	return response, err
}

// Order calls a method that changes the cluster record, on any member. If the call fails and the change may have been
// made, the error is ErrUnknownOutcome.
func Order[Request, Response any](
	ctx context.Context, a *Admin, policy RetryPolicy, method AdminMethod[Request, Response], request Request,
) (response Response, err error) {
	err = a.order(ctx, policy, unary(method, request, &response))
	return response, err
}

// adminCall sends one call to one node, and returns gRPC's error.
type adminCall func(context.Context, api.AdminClient) error

// unary makes the adminCall that stores a method's answer in response.
func unary[Request, Response any](method AdminMethod[Request, Response], request Request, response *Response) adminCall {
	return func(ctx context.Context, admin api.AdminClient) (err error) {
		*response, err = method(admin, ctx, request)
		return err
	}
}

// streaming makes the adminCall that passes each part of a method's answer to take.
func streaming[Request, Part any](
	method AdminMethod[Request, grpc.ServerStreamingClient[Part]], request Request, take func(*Part),
) adminCall {
	return func(ctx context.Context, admin api.AdminClient) error {
		stream, err := method(admin, ctx, request)
		if err != nil {
			return err
		}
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
}

// refusalCodes are those with which a node says that it has changed nothing.
var refusalCodes = []codes.Code{codes.InvalidArgument, codes.Aborted, codes.PermissionDenied, codes.Unauthenticated}

// order is Order for any adminCall.
func (a *Admin) order(ctx context.Context, policy RetryPolicy, call adminCall) error {
	if err := a.discovery.ready(ctx); err != nil {
		return err
	}
	return a.change(ctx, policy, call, "the change may have been made, and is safe to repeat")
}

// change is onAnyNode for a call that changes something. If the call fails and any sending of it may have taken effect,
// the error is ErrUnknownOutcome with the advice. Only a node's own refusal shows that a sending had no effect.
func (a *Admin) change(ctx context.Context, policy RetryPolicy, call adminCall, advice string) error {
	uncertain := false
	err := a.onAnyNode(ctx, policy, func(ctx context.Context, admin api.AdminClient) error {
		err := call(ctx, admin)
		uncertain = uncertain || !slices.Contains(refusalCodes, status.Code(err)) && !rpc.IsUnleased(err)
		return err
	})
	if err != nil && uncertain {
		return AsUnknownOutcome(err, advice)
	}
	return err
}

// onAnyMember is onAnyNode for a call that is safe to repeat and needs an initialised cluster.
func (a *Admin) onAnyMember(ctx context.Context, call adminCall) error {
	if err := a.discovery.ready(ctx); err != nil {
		return err
	}
	return a.onAnyNode(ctx, Persistent, call)
}

// onAnyNode makes a call on a node that answers. If that node dies or freezes and the policy allows, it tries another.
func (a *Admin) onAnyNode(ctx context.Context, policy RetryPolicy, call adminCall) error {
	ctx, cancel := a.life.bind(ctx)
	defer cancel()
	pause := handshakePause
	if policy == Once {
		pause = Stop
	}
	var unleased error // The last refusal by a node without a lease, which says more than a search that was cut short.
	var advice string
	expired, err := Retry(ctx, func() (time.Duration, error) {
		advice = ""
		finding, stopFinding := ctx, func() {}
		if policy == brief {
			finding, stopFinding = context.WithTimeout(ctx, findTimeout)
		}
		h, err := a.discovery.findNode(finding)
		stopFinding()
		if err != nil && unleased != nil && ctx.Err() != nil {
			return pause, unleased
		}
		if err != nil {
			return Stop, err
		}
		err = callWhileAlive(ctx, h, call)
		h.close()
		if rpc.IsUnleased(err) {
			unleased = errNodeRefused(h, err)
			h, err = a.onOtherMembers(ctx, h, err, call)
		}
		if rpc.IsUnleased(err) {
			return pause, unleased
		}
		if !slices.Contains([]codes.Code{codes.Unavailable, codes.Canceled, codes.DeadlineExceeded}, status.Code(err)) {
			return Stop, answerError(h, err)
		}
		advice = "; allow more time, or try another endpoint"
		return pause, fmt.Errorf("%w: the node at %s did not finish its answer [%s]", ErrUnavailable, h.address, rootCause(err))
	})
	if expired || advice != "" && ctx.Err() != nil {
		return fmt.Errorf("%w (%w)%s", err, a.life.cause(ctx), advice)
	}
	return err
}

// answerError turns the status with which a node has answered into one of this package's errors, or nil.
func answerError(h handshake, err error) error {
	switch s := status.Convert(err); s.Code() {
	case codes.OK:
		return nil
	case codes.InvalidArgument, codes.NotFound:
		return fmt.Errorf("%w: %s", ErrInvalid, s.Message())
	case codes.PermissionDenied, codes.Unauthenticated:
		return fmt.Errorf("%w: %s", ErrPermission, s.Message())
	case codes.Aborted, codes.Unknown:
		return fmt.Errorf("%w: %s", ErrUnavailable, s.Message())
	default:
		return errNodeRefused(h, err)
	}
}

func errNodeRefused(h handshake, refusal error) error {
	return fmt.Errorf("%w: the node at %s refused: %s", ErrUnavailable, h.address, status.Convert(refusal).Message())
}

// onOtherMembers follows the refusal of a node that has no lease. Such a node may be cut off, yet it answers handshakes
// as well as any. So the call is offered to each other member until one admits it. The results are the last node that
// was asked, and its answer.
func (a *Admin) onOtherMembers(ctx context.Context, last handshake, answer error, call adminCall) (handshake, error) {
	asked := []uint32{last.hello.Node}
	for h := range a.members(ctx, a.dialer.allAddresses()) {
		if slices.Contains(asked, h.hello.Node) || ctx.Err() != nil {
			continue
		}
		asked = append(asked, h.hello.Node)
		last = h
		answer = callWhileAlive(ctx, h, call)
		if !rpc.IsUnleased(answer) {
			break
		}
	}
	return last, answer
}

// members yields the members that answer at some addresses within findTimeout. It closes each handshake after its turn.
func (a *Admin) members(ctx context.Context, addresses []string) iter.Seq[handshake] {
	return func(yield func(handshake) bool) {
		ctx, cancel := context.WithTimeout(ctx, findTimeout)
		defer cancel()
		wanted := true
		for h := range a.discovery.handshakeEach(ctx, addresses) {
			if wanted && h.hello.GetPhase() == api.HelloResponse_MEMBER && !yield(h) {
				wanted = false
				cancel()
			}
			h.close()
		}
	}
}

// callWhileAlive gives a call any time that it needs, for as long as its node answers pings.
func callWhileAlive(ctx context.Context, h handshake, call adminCall) error {
	admin := api.NewAdminClient(h.socket)
	var pinger sync.WaitGroup
	defer pinger.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pinger.Go(func() {
		defer cancel()
		for alive := true; alive && flow.Sleep(ctx, pingInterval); {
			ping, done := context.WithTimeout(ctx, pingTimeout+h.took)
			reads := h.socket.watchdog.Reads()
			_, err := admin.Hello(ping, &api.HelloRequest{})
			// On a slow link, the ping's answer may be queued behind the call's, so any bytes that arrive are a sign of life.
			alive = err == nil || ping.Err() != nil && h.socket.watchdog.Reads() > reads
			done()
		}
	})
	return call(ctx, admin)
}

// Stop is the pause with which a function that Retry calls ends the loop.
const Stop time.Duration = -1

// Retry is the loop of every admin operation that retries or polls. It calls try again after the pause that try returns,
// until the pause is Stop, the error is not retryable, or ctx ends during a pause, which sets expired.
// It returns the last error of try.
func Retry(ctx context.Context, try func() (pause time.Duration, err error)) (expired bool, err error) {
	for {
		pause, err := try()
		if pause == Stop || !retryable(err) {
			return false, err
		}
		if pause > 0 && !flow.Sleep(ctx, pause) {
			return true, err
		}
	}
}

// retryable is false for the errors that would come again however long a call went on trying.
func retryable(err error) bool {
	return !errors.Is(err, ErrPermission) && !errors.Is(err, ErrClosed) && !errors.Is(err, ErrNotInitialised)
}
