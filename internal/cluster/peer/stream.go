package peer

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
)

// Receive opens a stream from a node and passes each message to take, until the stream ends. It gives up on a node
// that is silent for firstPatience at the start, or for patience later. The time in take does not count.
func Receive[T any](ctx context.Context, firstPatience, patience time.Duration,
	open func(context.Context) (grpc.ServerStreamingClient[T], error), take func(*T),
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(firstPatience, cancel)
	defer silence.Stop()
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
		silence.Stop()
		take(message)
		silence.Reset(patience)
	}
}
