package mocknet

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/internal/flow"
)

const chunkBytes = 64 << 10

// Path is what a proxy does to the bytes that it passes on, in each direction.
type Path struct {
	Delay time.Duration
	// BytesPerSecond is for each connection, and unlimited if 0.
	BytesPerSecond int
	// Tap, if set, may wrap the two directions of each connection. What it writes to back goes ahead of the requests.
	Tap func(back io.Writer) (requests, replies func(io.Reader) io.Reader)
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
	far, err := net.Dial("tcp", p.back)
	if err != nil {
		_ = near.Close()
		return
	}
	ctx, hangUp := context.WithCancel(p.ctx)
	context.AfterFunc(ctx, func() {
		_ = near.Close()
		_ = far.Close()
	})
	dropped := func() bool { return number <= p.dropped.Load() }
	var ended atomic.Int32
	pump := func(to io.Writer, from io.Reader, tap func(io.Reader) io.Reader) {
		from = p.delayed(ctx, from)
		if tap != nil {
			from = tap(from)
		}
		p.copy(to, from, dropped)
		// Neither end of a dropped connection hears that the other has closed it.
		if ended.Add(1) == 2 || !dropped() {
			hangUp()
		}
	}
	var requests, replies func(io.Reader) io.Reader
	if p.path.Tap != nil {
		requests, replies = p.path.Tap(far)
	}
	p.running.Go(func() { pump(near, far, replies) })
	pump(far, near, requests)
}

func (p *Proxy) copy(to io.Writer, from io.Reader, dropped func() bool) {
	buffer := make([]byte, chunkBytes)
	for count, err := from.Read(buffer); err == nil; count, err = from.Read(buffer) {
		if p.path.BytesPerSecond > 0 {
			flow.Sleep(p.ctx, time.Second*time.Duration(count)/time.Duration(p.path.BytesPerSecond))
		}
		if dropped() {
			continue
		}
		if _, err := to.Write(buffer[:count]); err != nil {
			return
		}
	}
}
