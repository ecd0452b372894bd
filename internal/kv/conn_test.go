package kv

import (
	"context"
	"errors"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/test/short"
)

const (
	uninitialised = api.HelloResponse_UNINITIALISED
	joining       = api.HelloResponse_JOINING
	member        = api.HelloResponse_MEMBER
)

func TestDialRefusesBadEndpoints(t *testing.T) {
	for _, endpoints := range [][]string{nil, {""}, {"127.0.0.1"}, {"127.0.0.1:"}, {"http://127.0.0.1:1"}} {
		_, err := Dial(t.Context(), endpoints, "")
		wantError(t, err, ErrInvalid, "host:port")
	}
}

func TestDialNamesTheAddressesThatFailed(t *testing.T) {
	first, second := listen(t).Addr().String(), listen(t).Addr().String()
	_, err := Dial(briefly(t), []string{first, second}, "")
	wantError(t, err, ErrUnavailable, first, second, "shardd dev")
	wantError(t, err, context.DeadlineExceeded)
}

func TestRootCauseDropsTheLayers(t *testing.T) {
	err := status.Error(codes.Unavailable, `connection error: desc = "transport: dial tcp 127.0.0.1:1: connect: connection refused"`)
	if got := rootCause(err); got != "connection refused" {
		t.Errorf("the cause is %q", got)
	}
}

func TestDialPassesOverASilentEndpoint(t *testing.T) {
	m := startMock(t, member)
	ended := startPut(t.Context(), dial(t, listen(t).Addr().String(), m.address))
	(<-m.requests).succeed()
	wantError(t, <-ended, nil)
}

func TestCallsFailBeforeInitAndWaitForAJoin(t *testing.T) {
	m := startMock(t, uninitialised)
	c := dial(t, m.address)
	wantError(t, <-startPut(t.Context(), c), ErrUnavailable, "not initialised: run shardctl init")

	m.phase.Store(int32(joining))
	<-m.hellos
	ended := startPut(t.Context(), c)
	<-m.hellos
	m.phase.Store(int32(member))
	(<-m.requests).succeed()
	wantError(t, <-ended, nil)
}

func TestWriteIsResentAsTheSameWriteAfterItsStreamBreaks(t *testing.T) {
	m := startMock(t, member)
	ended := startPut(t.Context(), dial(t, m.address))
	first := <-m.requests
	first.reply <- nil
	second := <-m.requests
	want := proto.CloneOf(first.GetWrites())
	if want.Writes[0].Resent = true; !proto.Equal(want, second.GetWrites()) {
		t.Errorf("%v was resent as %v", first.GetWrites(), second.GetWrites())
	}
	second.succeed()
	wantError(t, <-ended, nil)
}

func TestFailedDialLeavesAWriteCertain(t *testing.T) {
	m := startMock(t, member)
	c := dial(t, m.address)
	m.server.Stop()
	wantError(t, <-startPut(briefly(t), c), ErrUnavailable)
}

func TestNodeOfAnotherClusterGetsNoRequest(t *testing.T) {
	m := startMock(t, member)
	c := dial(t, m.address)
	m.clusterID.Store("theirs")
	wantError(t, <-startPut(briefly(t), c), ErrUnavailable)
	_, err := c.Admin.Survey(briefly(t), &api.SurveyRequest{})
	wantError(t, err, ErrUnavailable)
	if len(m.requests) > 0 {
		t.Error("a request reached the other cluster")
	}
}

func TestCancelAndCloseOfAWriteInFlight(t *testing.T) {
	m := startMock(t, member)
	ctx, cancel := context.WithCancel(t.Context())
	ended := startPut(ctx, dial(t, m.address))
	<-m.requests
	cancel()
	err := <-ended
	wantError(t, err, ErrUnknownOutcome, `put "k"`, "shard 2")
	wantError(t, err, context.Canceled)

	c := dial(t, m.address)
	ended = startPut(t.Context(), c)
	<-m.requests
	c.Close()
	wantError(t, <-ended, ErrUnknownOutcome, "closed")
	wantError(t, <-startPut(t.Context(), c), ErrUnavailable, "closed")
	_, err = c.Admin.Survey(t.Context(), &api.SurveyRequest{})
	wantError(t, err, ErrUnavailable, "closed")
}

func TestRelayLastsUntilTheNodeCanBeReached(t *testing.T) {
	relay, direct := startMock(t, member), startMock(t, member)
	relay.advertised.Store(direct.address)
	direct.clusterID.Store("theirs")
	ended := startPut(t.Context(), dial(t, relay.address))
	if r := <-relay.requests; !r.relayed {
		t.Error("the endpoint was not asked to relay")
	}
	direct.clusterID.Store("ours")
	(<-direct.requests).succeed()
	wantError(t, <-ended, nil)
}

func TestSurveyLeavesAnEndpointThatFreezes(t *testing.T) {
	short.Skip(t)
	endpoint, other := startMock(t, member), startMock(t, member)
	endpoint.advertised.Store(other.address)
	endpoint.freezes.Store(true)
	survey, err := dial(t, endpoint.address).Admin.Survey(t.Context(), &api.SurveyRequest{})
	wantError(t, err, nil)
	if len(survey.Nodes) != 1 || survey.Nodes[0].Address != other.address || len(survey.Shards) != 1 {
		t.Errorf("the survey is %v, want the other node's alone", survey)
	}
}

func TestOnlyAddErrorsAreCannotAdd(t *testing.T) {
	wantError(t, outcomeError(&api.Result{Outcome: api.Outcome_OVERFLOW}), ErrCannotAdd)
	wantError(t, ErrCannotAdd, ErrInvalid)
	if errors.Is(CheckKey(""), ErrCannotAdd) {
		t.Error("an empty key is ErrCannotAdd")
	}
}
