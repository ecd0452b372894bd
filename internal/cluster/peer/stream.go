package peer

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"

	"github.com/shardd/shardd/internal/flow"
)

// Receive opens a stream from a node and passes each message to take, until the stream ends. It gives up on a node that is
// silent for firstTimeout at the start, or for timeout later. The time spent in take does not count.
func Receive[T any](ctx context.Context, firstTimeout, timeout time.Duration,
	open func(context.Context) (grpc.ServerStreamingClient[T], error), take func(*T),
) error {
	ctx, stall := flow.WithStallTimer(ctx, firstTimeout, nil)
	defer stall.Close()
	stream, err := open(ctx)
	if err != nil {
		return err
	}
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		stall.Pause()
		take(message)
		stall.Reset(timeout)
	}
}
