package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
)

// Init asks some node, once, to found the cluster.
func (c *Conn) Init(ctx context.Context, replicas uint32) (response *api.InitResponse, err error) {
	err = c.onAnyNode(ctx, func(ctx context.Context, admin api.AdminClient) (err error) {
		response, err = admin.Init(ctx, &api.InitRequest{Replicas: replicas})
		return err
	})
	return response, err
}

// Settings asks some node for the cluster's settings.
func (c *Conn) Settings(ctx context.Context) (response *api.SettingsResponse, err error) {
	err = c.onAnyMember(ctx, func(ctx context.Context, admin api.AdminClient) (err error) {
		response, err = admin.Settings(ctx, &api.SettingsRequest{})
		return err
	})
	return response, err
}

// Set has some node change a setting.
func (c *Conn) Set(ctx context.Context, name, value string) error {
	return c.change(ctx, func(ctx context.Context, admin api.AdminClient) error {
		_, err := admin.Set(ctx, &api.SetRequest{Name: []byte(name), Value: []byte(value)})
		return err
	})
}

// Decommission has some node mark a member as leaving.
func (c *Conn) Decommission(ctx context.Context, node meta.NodeID) error {
	return c.change(ctx, func(ctx context.Context, admin api.AdminClient) error {
		_, err := admin.Decommission(ctx, &api.DecommissionRequest{Node: uint32(node)})
		return err
	})
}

// Survey asks some node about the whole cluster, and joins the parts of its answer.
func (c *Conn) Survey(ctx context.Context, request *api.SurveyRequest) (whole *api.SurveyResponse, err error) {
	err = c.onAnyMember(ctx, func(ctx context.Context, admin api.AdminClient) (err error) {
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

// adminCall is safe to repeat, and returns gRPC's errors.
type adminCall func(context.Context, api.AdminClient) error

// change makes a call that changes the cluster record. Only a node's own refusal shows that an attempt did nothing.
func (c *Conn) change(ctx context.Context, call adminCall) error {
	uncertain := false
	err := c.onAnyMember(ctx, func(ctx context.Context, admin api.AdminClient) error {
		err := call(ctx, admin)
		code := status.Code(err)
		uncertain = uncertain || code != codes.InvalidArgument && code != codes.Aborted
		return err
	})
	if err != nil && uncertain {
		return InPart(err, "the change may have been made, and is safe to repeat")
	}
	return err
}

// onAnyMember is onAnyNode for a call that needs an initialised cluster.
func (c *Conn) onAnyMember(ctx context.Context, call adminCall) error {
	if err := c.begin(ctx); err != nil {
		return err
	}
	return c.onAnyNode(ctx, call)
}

// onAnyNode makes a call on a node that answers, and again on another if that one dies or freezes.
func (c *Conn) onAnyNode(ctx context.Context, call adminCall) error {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	for {
		g, err := c.reach(ctx)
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
		case codes.Aborted, codes.Unknown:
			return fmt.Errorf("%w: %s", ErrUnavailable, s.Message())
		case codes.Unavailable, codes.Canceled, codes.DeadlineExceeded:
			if !flow.Sleep(ctx, helloPause) {
				return fmt.Errorf("%w: the node at %s did not finish its answer [%s] (%w); allow more time, or try another endpoint",
					ErrUnavailable, g.address, rootCause(err), c.cause(ctx))
			}
		default:
			return fmt.Errorf("%w: the node at %s refused: %s", ErrUnavailable, g.address, s.Message())
		}
	}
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
