package mocknet

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/internal/flow"
)

const (
	chunkBytes = 16 << 10
	// chunksInFlight bounds what a proxy holds of each direction of a connection.
	chunksInFlight = 1024
)

// Path is what a proxy does to the bytes that it passes on, in each direction.
type Path struct {
	Delay time.Duration
	// BytesPerSecond is for each connection, and unlimited if 0.
	BytesPerSecond int
}

// Proxy passes TCP connections on, as a middlebox does.
type Proxy struct {
	listener net.Listener
	back     string
	path     Path
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
	// Connections are numbered from 1. Those up to dropped are silent.
	accepted, dropped atomic.Int64
}

// StartProxy passes the connections to front, whose port may be 0, on to back.
func StartProxy(front, back string, path Path) (*Proxy, error) {
	listener, err := net.Listen("tcp", front)
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, back: back, path: path}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			number := p.accepted.Add(1)
			p.running.Go(func() { p.relay(conn, number) })
		}
	})
	return p, nil
}

// Addr is where the proxy listens.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Drop makes the connections so far lose all that is sent on them, without closing. Later ones work.
func (p *Proxy) Drop() { p.dropped.Store(p.accepted.Load()) }

// Close ends every connection.
func (p *Proxy) Close() {
	p.stop()
	_ = p.listener.Close()
	p.running.Wait()
}

func (p *Proxy) relay(near net.Conn, number int64) {
	context.AfterFunc(p.ctx, func() { _ = near.Close() })
	far, err := net.Dial("tcp", p.back)
	if err != nil {
		_ = near.Close()
		return
	}
	context.AfterFunc(p.ctx, func() { _ = far.Close() })
	p.running.Go(func() { p.pump(near, far, number) })
	p.pump(far, near, number)
}

// pump reads on while bytes are delayed, so the delay does not cap the rate.
func (p *Proxy) pump(to, from net.Conn, number int64) {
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
	for c := range inFlight {
		wait := max(0, time.Until(c.due))
		if p.path.BytesPerSecond > 0 {
			wait += time.Second * time.Duration(len(c.data)) / time.Duration(p.path.BytesPerSecond)
		}
		if flow.Sleep(p.ctx, wait) && number > p.dropped.Load() {
			_, _ = to.Write(c.data) // It fails only after a hang-up, which the other pump passes on.
		}
	}
	if number > p.dropped.Load() {
		_ = to.Close()
	}
}
