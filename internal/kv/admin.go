package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// This file has the admin calls that need more than Ask or Order, and those that both client and backup make.

const (
	// probeTimeout is how long a member has to be connected to and to answer, even from far away.
	probeTimeout = 3 * time.Second
	// lookupTimeout is how long a name server has to say whether a name exists.
	lookupTimeout = 10 * time.Second
)

// ClusterID returns the cluster's id, which is empty until a member has answered a call.
func (a *Admin) ClusterID() string { return a.dialer.cluster() }

// Init asks some node to found the cluster. Like PollSurvey, it gives up if no node answers for a few seconds.
func (a *Admin) Init(ctx context.Context, request *api.InitRequest) (response *api.InitResponse, err error) {
	call := unary(api.AdminClient.Init, request, &response)
	err = a.change(ctx, brief, call, "the cluster may have been founded, and init is safe to repeat")
	return response, err
}

// Survey asks some node about the whole cluster, and joins the parts of the answer.
func (a *Admin) Survey(ctx context.Context, request *api.SurveyRequest) (*api.SurveyResponse, error) {
	return askMajority(ctx, a, minorityOfSurvey, func(whole **api.SurveyResponse) adminCall { return surveyCall(request, whole) })
}

// PollSurvey is Survey for a caller that polls. It fails with context.DeadlineExceeded if no node answers for a few
// seconds, so that the caller can say so. A node that does answer gets the time that it needs.
func (a *Admin) PollSurvey(ctx context.Context, request *api.SurveyRequest) (whole *api.SurveyResponse, err error) {
	err = a.onAnyNode(ctx, brief, surveyCall(request, &whole))
	return whole, err
}

// surveyCall makes the adminCall that stores a survey in response, once all its parts have come.
func surveyCall(request *api.SurveyRequest, response **api.SurveyResponse) adminCall {
	return func(ctx context.Context, admin api.AdminClient) error {
		whole := &api.SurveyResponse{}
		err := streaming(api.AdminClient.Survey, request, func(part *api.SurveyResponse) {
			whole.Nodes = append(whole.Nodes, part.Nodes...)
			whole.Shards = append(whole.Shards, part.Shards...)
			whole.Health = cmp.Or(whole.Health, part.Health)
			whole.Departure = cmp.Or(whole.Departure, part.Departure)
		})(ctx, admin)
		if err == nil {
			*response = whole
		}
		return err
	}
}

func minorityOfSurvey(survey *api.SurveyResponse) (minority []uint32) {
	for _, n := range survey.Nodes {
		if n.Live && survey.Health.GetCutOff() {
			minority = append(minority, n.Id)
		}
	}
	return minority
}

// CheckStop asks some node whether others can be stopped.
func (a *Admin) CheckStop(ctx context.Context, request *api.CheckStopRequest) (*api.CheckStopResponse, error) {
	return askMajority(ctx, a, (*api.CheckStopResponse).GetMinority, func(response **api.CheckStopResponse) adminCall {
		return unary(api.AdminClient.CheckStop, request, response)
	})
}

// askMajority asks some member. A member that is in touch with only a minority may be cut off from a cluster that is
// well, so the other members within this client's reach are then asked too. The result is the first answer from a
// majority, or else the very first.
//
// minorityOf lists the nodes that an answer's author is in touch with, and is empty if they are no minority.
func askMajority[Answer any](
	ctx context.Context, a *Admin, minorityOf func(*Answer) []uint32, callInto func(**Answer) adminCall,
) (*Answer, error) {
	var first, other *Answer
	if err := a.onAnyMember(ctx, callInto(&first)); err != nil {
		return nil, err
	}
	cutOff := minorityOf(first)
	if len(cutOff) == 0 {
		return first, nil
	}
	ctx, cancel := a.life.bind(ctx)
	defer cancel()
	for h := range a.members(ctx, a.dialer.anyAddresses("")) {
		if slices.Contains(cutOff, h.hello.Node) {
			continue
		}
		if err := callWhileAlive(ctx, h, callInto(&other)); err != nil {
			continue
		}
		if len(minorityOf(other)) == 0 {
			return other, nil
		}
		cutOff = slices.Concat(cutOff, minorityOf(other))
	}
	return first, nil
}

// Settings lists the cluster's settings.
func (a *Admin) Settings(ctx context.Context) ([]*api.Setting, error) {
	response, err := Ask(ctx, a, api.AdminClient.Settings, &api.SettingsRequest{})
	return response.GetSettings(), Prefixed("read the settings", err)
}

// Grants lists the cluster's grants.
func (a *Admin) Grants(ctx context.Context) ([]*api.Grant, error) {
	response, err := Ask(ctx, a, api.AdminClient.Grants, &api.GrantsRequest{})
	return response.GetGrants(), Prefixed("list the grants", err)
}

// Withheld lists the grants that are not in force.
func (a *Admin) Withheld(ctx context.Context) ([]*api.Grant, error) {
	response, err := Ask(ctx, a, api.AdminClient.Grants, &api.GrantsRequest{})
	withheld := slices.DeleteFunc(response.GetGrants(), func(g *api.Grant) bool { return !g.Withheld })
	return withheld, Prefixed("list the withheld grants", err)
}

// ParseRight returns the right that has a name. Any other text is ErrInvalid.
func ParseRight(name string) (api.Right, error) {
	for right := api.Right_READ; right <= api.Right_ADMIN; right++ {
		if meta.RightName(right) == name {
			return right, nil
		}
	}
	return 0, fmt.Errorf("%w: there is no right %q; the rights are read, write and admin", ErrInvalid, name)
}

// Grant checks a grant, and has some node add it.
func (a *Admin) Grant(ctx context.Context, grant *api.Grant) error {
	if err := meta.CheckGrant(grant); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	_, err := Order(ctx, a, Once, api.AdminClient.Grant, &api.GrantRequest{Grant: grant})
	return err
}

// Bar checks a certificate, and has some node bar it.
func (a *Admin) Bar(ctx context.Context, certificate *api.Certificate) (*api.BarResponse, error) {
	if err := meta.CheckCertificate(certificate); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return Order(ctx, a, Once, api.AdminClient.Bar, &api.BarRequest{Certificate: certificate})
}

// Compact has some node compact all members, and passes on their reports. If that node dies, another starts over.
func (a *Admin) Compact(ctx context.Context, take func(*api.Compaction)) error {
	return a.onAnyMember(ctx, streaming(api.AdminClient.Compact, &api.CompactRequest{}, take))
}

// Recover has some node plan an unsafe recovery or carry one out, and joins the parts of the answer.
func (a *Admin) Recover(ctx context.Context, request *api.RecoverRequest) (whole *api.RecoverResponse, err error) {
	call := func(ctx context.Context, admin api.AdminClient) error {
		whole = &api.RecoverResponse{}
		return streaming(api.AdminClient.Recover, request, func(part *api.RecoverResponse) { proto.Merge(whole, part) })(ctx, admin)
	}
	if request.Apply {
		// If the call were sent again, the second node would not know which losses the first had dealt with.
		err = a.order(ctx, Once, call)
	} else {
		err = a.onAnyMember(ctx, call)
	}
	return whole, err
}

// Probe is what this client has found at a member's address.
type Probe struct {
	Address string
	// Answers says that the member has answered under its own id.
	Answers bool
	// Refusal is why a node at the address has refused this client. A node refuses before it gives its id, so this may
	// well be the member.
	Refusal error
}

// Probe looks for a sign of life at a member's address, whatever the other nodes can reach. An error means that the
// member could not be asked, because no name server said either where the member is or that its name does not exist.
func (a *Admin) Probe(ctx context.Context, node meta.NodeID) (Probe, error) {
	address, _ := a.dialer.address(node)
	probe := Probe{Address: address}
	if probe.Address == "" {
		return probe, nil
	}
	if err := checkNameService(ctx, net.DefaultResolver, probe.Address); err != nil {
		return probe, err
	}
	a.dialer.names.Resolve(ctx, probe.Address) // This fills the cache, so that a slow name server does not use up probeTimeout.
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	for h := range a.discovery.handshakeEach(ctx, []string{probe.Address}) {
		h.close()
		switch {
		case h.refused:
			probe.Refusal = h.err
			cancel()
		case meta.NodeID(h.hello.GetNode()) == node:
			probe.Answers = true
			cancel()
		}
	}
	return probe, nil
}

// checkNameService fails unless the host of an address either resolves or is known not to exist.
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
