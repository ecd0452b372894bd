package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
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

// Init asks some node to found the cluster. Like Glance, it gives up if no node answers.
func (c *Conn) Init(ctx context.Context, replicas uint32) (response *api.InitResponse, err error) {
	uncertain := false
	err = c.onAnyNode(ctx, brief, noting(&uncertain, func(ctx context.Context, admin api.AdminClient) (err error) {
		response, err = admin.Init(ctx, &api.InitRequest{Replicas: replicas})
		return err
	}))
	if err != nil && uncertain {
		return nil, InPart(err, "the cluster may have been founded, and init is safe to repeat")
	}
	return response, err
}

// Settings asks some node for the cluster's settings.
func (c *Conn) Settings(ctx context.Context) (response *api.SettingsResponse, err error) {
	err = c.onAnyMember(ctx, persistent, func(ctx context.Context, admin api.AdminClient) (err error) {
		response, err = admin.Settings(ctx, &api.SettingsRequest{})
		return err
	})
	return response, err
}

// Set has some node change a setting.
func (c *Conn) Set(ctx context.Context, name, value string) error {
	return c.change(ctx, once, func(ctx context.Context, admin api.AdminClient) error {
		_, err := admin.Set(ctx, &api.SetRequest{Name: []byte(name), Value: []byte(value)})
		return err
	})
}

// Decommission has some node mark a member as leaving.
func (c *Conn) Decommission(ctx context.Context, node meta.NodeID) error {
	return c.change(ctx, persistent, func(ctx context.Context, admin api.AdminClient) error {
		_, err := admin.Decommission(ctx, &api.DecommissionRequest{Node: uint32(node)})
		return err
	})
}

// Survey asks some node about the whole cluster, and joins the parts of its answer.
func (c *Conn) Survey(ctx context.Context, request *api.SurveyRequest) (whole *api.SurveyResponse, err error) {
	err = c.onAnyMember(ctx, persistent, func(ctx context.Context, admin api.AdminClient) (err error) {
		whole, err = survey(ctx, admin, request)
		return err
	})
	return whole, err
}

// Glance is Survey for a caller that polls. It fails with context.DeadlineExceeded if no node answers for a few seconds,
// so that the caller can say so. A node that does answer gets the time that it needs.
func (c *Conn) Glance(ctx context.Context, request *api.SurveyRequest) (whole *api.SurveyResponse, err error) {
	err = c.onAnyNode(ctx, brief, func(ctx context.Context, admin api.AdminClient) (err error) {
		whole, err = survey(ctx, admin, request)
		return err
	})
	return whole, err
}

func survey(ctx context.Context, admin api.AdminClient, request *api.SurveyRequest) (*api.SurveyResponse, error) {
	parts, err := admin.Survey(ctx, request)
	if err != nil {
		return nil, err
	}
	whole := &api.SurveyResponse{}
	for {
		part, err := parts.Recv()
		if errors.Is(err, io.EOF) {
			return whole, nil
		}
		if err != nil {
			return nil, err
		}
		whole.Nodes = append(whole.Nodes, part.Nodes...)
		whole.Shards = append(whole.Shards, part.Shards...)
		whole.Health, whole.Departure = cmp.Or(whole.Health, part.Health), cmp.Or(whole.Departure, part.Departure)
	}
}

// adminCall returns gRPC's errors.
type adminCall func(context.Context, api.AdminClient) error

var refusals = []codes.Code{codes.InvalidArgument, codes.Aborted, codes.PermissionDenied, codes.Unauthenticated}

// noting sets uncertain after any attempt that may have changed something. Only a node's own refusal shows that it did not.
func noting(uncertain *bool, call adminCall) adminCall {
	return func(ctx context.Context, admin api.AdminClient) error {
		err := call(ctx, admin)
		code := status.Code(err)
		*uncertain = *uncertain || !slices.Contains(refusals, code)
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
	for {
		g, err := c.look(ctx, how)
		if err != nil {
			return err
		}
		err = whileAlive(ctx, api.NewAdminClient(g.socket), call)
		g.close()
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
			return fmt.Errorf("%w: the node at %s refused: %s", ErrUnavailable, g.address, s.Message())
		}
	}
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
func whileAlive(ctx context.Context, admin api.AdminClient, call adminCall) error {
	var watchdog sync.WaitGroup
	defer watchdog.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog.Go(func() {
		defer cancel()
		for alive := true; alive && flow.Sleep(ctx, directPatience); {
			ping, done := context.WithTimeout(ctx, helloTimeout)
			_, err := admin.Hello(ping, &api.HelloRequest{})
			done()
			alive = err == nil
		}
	})
	return call(ctx, admin)
}
