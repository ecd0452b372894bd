package testcluster

import (
	"bytes"
	"context"
	"io"
	"time"
)

// chunksInFlight bounds what a slow link holds.
const chunksInFlight = 1024

// delayed gives what it reads only after the network's delay. It reads on meanwhile, so the delay does not cap the rate.
func (n *Network) delayed(ctx context.Context, from io.Reader) io.Reader {
	if n.delay == 0 {
		return from
	}
	type chunk struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan chunk, chunksInFlight)
	n.running.Go(func() {
		defer close(inFlight)
		buffer := make([]byte, chunkBytes)
		for count, err := from.Read(buffer); err == nil; count, err = from.Read(buffer) {
			inFlight <- chunk{bytes.Clone(buffer[:count]), time.Now().Add(n.delay)}
		}
	})
	arrived, arriving := io.Pipe()
	context.AfterFunc(ctx, func() { arrived.Close() })
	n.running.Go(func() {
		defer arriving.Close()
		for c := range inFlight {
			time.Sleep(time.Until(c.due))
			_, _ = arriving.Write(c.data) // fails only after a hang-up, which also ends the reading
		}
	})
	return arrived
}
