package kv

import (
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// answerTimeout is how long a member has to be connected to and to answer, even from far away.
const answerTimeout = 3 * time.Second

// lookupTimeout is how long a name server has to say whether a name exists.
const lookupTimeout = 10 * time.Second

// Probe is what this end has found at a member's address.
type Probe struct {
	Address string
	// Answers says that the member has answered under its own name.
	Answers bool
	// Refusal is why a node there has turned this end away. It comes before the node's name, so it may well be the member's.
	Refusal error
}

// Probe looks for a sign of life at a member's address, whatever the other nodes can reach.
// The error says that the member could not be asked, because no name server said where it is or that it is nowhere.
func (c *Conn) Probe(ctx context.Context, node meta.NodeID) (Probe, error) {
	probe := Probe{Address: c.dialer.address(node)}
	if probe.Address == "" {
		return probe, nil
	}
	if err := checkNameService(ctx, net.DefaultResolver, probe.Address); err != nil {
		return probe, err
	}
	c.dialer.names.Resolve(ctx, probe.Address) // A slow name server must not use up the member's time.
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	for g := range c.greetEach(ctx, []string{probe.Address}) {
		g.close()
		switch {
		case g.refused:
			probe.Refusal = g.err
			cancel()
		case meta.NodeID(g.hello.GetNode()) == node:
			probe.Answers = true
			cancel()
		}
	}
	return probe, nil
}

func checkNameService(ctx context.Context, resolver *net.Resolver, address string) error {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	_, err = resolver.LookupHost(ctx, host)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
		return nil
	}
	return err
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
			proto.Merge(whole, part)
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

// RecoveryStep makes one of a recovery's own writes in a key's shard. Any definite outcome is a result and no error.
func (c *Conn) RecoveryStep(ctx context.Context, key string, change Change) (*api.Result, error) {
	return c.do(ctx, &router.Call{Kind: router.Write, Key: key, Change: change})
}
