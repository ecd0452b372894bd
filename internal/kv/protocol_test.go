package kv

import (
	"context"
	"errors"
	"slices"
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/rpc"
)

func (m *mock) checkProtocol(ctx context.Context) error {
	if m.upgraded.Load() && slices.Contains(metadata.ValueFromIncomingContext(ctx, rpc.ProtocolKey), rpc.StatedProtocol()) {
		return rpc.RefuseProtocol(&api.Protocol{Oldest: 98, Newest: 99}, errors.New("too old"))
	}
	return nil
}

// No call here has a deadline, so each must end by itself.
func TestAClientThatIsTooOldIsToldAtOnce(t *testing.T) {
	t.Parallel()
	m := startMock(t, api.HelloResponse_MEMBER)
	running := dial(t, m.address)
	inFlight := startPut(t.Context(), running)
	sent := <-m.requests
	m.upgraded.Store(true)
	sent.reply <- nil

	words := []string{m.address, "this client speaks version", "the node versions 98 to 99", "upgrade this client"}
	wantError(t, <-inFlight, ErrUnknownOutcome, words...)
	wantError(t, <-startPut(t.Context(), running), ErrUnavailable, words...)
	_, err := running.Admin.Settings(t.Context())
	wantError(t, err, ErrUnavailable, words...)
	_, err = Dial(t.Context(), []string{m.address}, "")
	wantError(t, err, ErrUnavailable, words...)
}
