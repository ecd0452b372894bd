package mocknet

import (
	"bytes"
	"context"
	"io"
	"time"
)

// chunksInFlight bounds what a slow link holds.
const chunksInFlight = 1024

// delayed gives what it reads only after the path's delay. It reads on meanwhile, so the delay does not cap the rate.
func (p *Proxy) delayed(ctx context.Context, from io.Reader) io.Reader {
	if p.path.Delay == 0 {
		return from
	}
	type chunk struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan chunk, chunksInFlight)
	p.running.Go(func() {
		defer close(inFlight)
		buffer := make([]byte, chunkBytes)
		for count, err := from.Read(buffer); err == nil; count, err = from.Read(buffer) {
			inFlight <- chunk{bytes.Clone(buffer[:count]), time.Now().Add(p.path.Delay)}
		}
	})
	arrived, arriving := io.Pipe()
	context.AfterFunc(ctx, func() { arrived.Close() })
	p.running.Go(func() {
		defer arriving.Close()
		for c := range inFlight {
			time.Sleep(time.Until(c.due))
			_, _ = arriving.Write(c.data) // fails only after a hang-up, which also ends the reading
		}
	})
	return arrived
}
