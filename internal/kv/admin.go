package kv

import (
	"cmp"
	"context"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Init asks some node to found the cluster. Like Glance, it gives up if no node answers.
func (c *Conn) Init(ctx context.Context, replicas uint32) (response *api.InitResponse, err error) {
	uncertain := false
	err = c.onAnyNode(ctx, brief, noting(&uncertain, unary(api.AdminClient.Init, &api.InitRequest{Replicas: replicas}, &response)))
	if err != nil && uncertain {
		return nil, InPart(err, "the cluster may have been founded, and init is safe to repeat")
	}
	return response, err
}

// Settings asks some node for the cluster's settings.
func (c *Conn) Settings(ctx context.Context) (*api.SettingsResponse, error) {
	return ask(ctx, c, api.AdminClient.Settings, &api.SettingsRequest{})
}

// Set has some node change a setting.
func (c *Conn) Set(ctx context.Context, name, value string) error {
	_, err := order(ctx, c, once, api.AdminClient.Set, &api.SetRequest{Name: []byte(name), Value: []byte(value)})
	return err
}

// Decommission has some node mark a member as leaving.
func (c *Conn) Decommission(ctx context.Context, node meta.NodeID) error {
	_, err := order(ctx, c, persistent, api.AdminClient.Decommission, &api.DecommissionRequest{Node: uint32(node)})
	return err
}

// Survey asks some node about the whole cluster, and joins the parts of its answer.
func (c *Conn) Survey(ctx context.Context, request *api.SurveyRequest) (whole *api.SurveyResponse, err error) {
	call := func(response **api.SurveyResponse) adminCall { return survey(request, response) }
	if err := c.onAnyMember(ctx, persistent, call(&whole)); err != nil {
		return nil, err
	}
	return secondOpinion(ctx, c, whole, minorityOfSurvey, call), nil
}

// CheckStop asks some node whether others can be stopped.
func (c *Conn) CheckStop(ctx context.Context, request *api.CheckStopRequest) (verdict *api.CheckStopResponse, err error) {
	call := func(response **api.CheckStopResponse) adminCall {
		return unary(api.AdminClient.CheckStop, request, response)
	}
	if err := c.onAnyMember(ctx, persistent, call(&verdict)); err != nil {
		return nil, err
	}
	return secondOpinion(ctx, c, verdict, (*api.CheckStopResponse).GetMinority, call), nil
}

// Glance is Survey for a caller that polls. It fails with context.DeadlineExceeded if no node answers for a few seconds,
// so that the caller can say so. A node that does answer gets the time that it needs.
func (c *Conn) Glance(ctx context.Context, request *api.SurveyRequest) (whole *api.SurveyResponse, err error) {
	err = c.onAnyNode(ctx, brief, survey(request, &whole))
	return whole, err
}

func survey(request *api.SurveyRequest, response **api.SurveyResponse) adminCall {
	return func(ctx context.Context, admin api.AdminClient) error {
		whole := &api.SurveyResponse{}
		parts, err := admin.Survey(ctx, request)
		if err != nil {
			return err
		}
		err = receiveAll(parts, func(part *api.SurveyResponse) {
			whole.Nodes = append(whole.Nodes, part.Nodes...)
			whole.Shards = append(whole.Shards, part.Shards...)
			whole.Health, whole.Departure = cmp.Or(whole.Health, part.Health), cmp.Or(whole.Departure, part.Departure)
		})
		if err == nil {
			*response = whole
		}
		return err
	}
}
