package adminapi

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/observe"
)

// Observed tells package observe which calls of the Admin service change nothing. Any other is logged as a change.
var Observed = observe.FrontEnd{Service: &api.Admin_ServiceDesc, Describe: describe}

func describe(request proto.Message) observe.Request {
	switch r := request.(type) {
	case *api.HelloRequest:
		return observe.Request{Kind: observe.Ignored}
	case *api.SurveyRequest, *api.TopRequest, *api.CheckStopRequest, *api.SettingsRequest, *api.GrantsRequest, *api.BarsRequest,
		*api.LastRestoreRequest, *api.RevisionAtRequest, *api.ListLeasesRequest:
		return observe.Request{Kind: observe.Inspection}
	case *api.EnrolLeasesRequest:
		return observe.Request{Kind: observe.Inspection, Summary: fmt.Sprintf("puts:%d", len(r.Puts))}
	case *api.RestoreLeasesRequest:
		return observe.Request{Kind: observe.Change, Summary: fmt.Sprintf("revoke:%d grant:%d", len(r.Revoke), len(r.Grant))}
	case *api.InitRequest:
		return observe.Request{Kind: observe.Change, Unfinished: stillWaiting}
	}
	return observe.Request{Kind: observe.Change}
}

// stillWaiting reports whether Init has only said which nodes it waits for.
func stillWaiting(response proto.Message) bool { return response.(*api.InitResponse).WaitingFor != "" }
