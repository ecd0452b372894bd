package backup

import (
	"context"
	"fmt"
	"io"
)

// pipe is a reader or a writer that may block for any time, as the other end of a pipeline does. A call to it ends with
// the job's context.
type pipe struct {
	ctx context.Context
	in  io.Reader
	out io.Writer
	// tracker is told of each wait for out, which must not be taken for a wait for the cluster.
	tracker *tracker
}

func (p *pipe) Read(buffer []byte) (int, error) {
	return p.await(func() (int, error) { return p.in.Read(buffer) })
}

func (p *pipe) Write(data []byte) (int, error) {
	p.tracker.enter(stageWriting)
	defer p.tracker.enter(stageCopying)
	n, err := p.await(func() (int, error) { return p.out.Write(data) })
	if err != nil && p.ctx.Err() == nil {
		err = fmt.Errorf("cannot write the stream: %w", err)
	}
	return n, err
}

// await runs a call, and leaves it running if the context ends first. No call follows one that was left.
func (p *pipe) await(call func() (int, error)) (int, error) {
	if p.ctx.Err() != nil {
		return 0, errStopped(p.ctx)
	}
	var n int
	done := make(chan error, 1)
	go func() {
		var err error
		n, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return n, err
	case <-p.ctx.Done():
		return 0, errStopped(p.ctx)
	}
}
