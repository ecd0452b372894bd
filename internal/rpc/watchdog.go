package rpc

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/flow"
)

const (
	// watchStep is how often a watchdog looks at a connection that is waiting to hear something.
	watchStep = 250 * time.Millisecond
	// A connection's grace grows from minGrace to maxGrace, by which time gRPC's keepalive has closed it anyway.
	minGrace    = 250 * time.Millisecond
	maxGrace    = pingInterval + pingTimeout
	graceFactor = 4
	// A connection that has sent cloggingBytes, and made no more than fewReads, may have been silent only because its
	// ping was queued behind that data.
	cloggingBytes = 32 << 10
	fewReads      = 32
)

// Watchdog finds out that a connection has been dropped without notice, as by a firewall or a NAT. gRPC's keepalive
// takes 15 seconds to do that.
//
// Silence alone does not show it, since the other end may be frozen, overloaded or far away, and then a new connection
// would only add to the trouble. So a connection is given up only when a new one answers and it still does not.
type Watchdog struct {
	// reads counts whatever is heard of the other end, errors too.
	reads, written atomic.Int64
	// unanswered says that nothing has been heard since the last dial or write, which also raises used.
	unanswered atomic.Bool
	used       flow.Signal
	// grace is how much longer the connection gets once a new one has answered.
	grace time.Duration
	// roundTrip is how long the last ping took.
	roundTrip time.Duration
}

// NewWatchdog makes a watchdog for one gRPC connection, which must be made with its DialOption.
func NewWatchdog() *Watchdog { return &Watchdog{used: flow.NewSignal(), grace: minGrace} }

// DialOption has a connection dialled with dial, and shows its traffic to the watchdog.
func (w *Watchdog) DialOption(dial func(ctx context.Context, address string) (net.Conn, error)) grpc.DialOption {
	return grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		w.spoke()
		conn, err := dial(ctx, address)
		if err != nil {
			w.heard()
			return nil, err
		}
		return watchedConn{Conn: conn, watchdog: w}, nil
	})
}

// spoke notes a dial or a write, after which an answer is due.
func (w *Watchdog) spoke() {
	w.unanswered.Store(true)
	w.used.Raise()
}

// heard notes that something has come from the other end, if only an error.
func (w *Watchdog) heard() {
	w.unanswered.Store(false)
	w.reads.Add(1)
}

// watchedConn reports a connection's traffic to its watchdog.
type watchedConn struct {
	net.Conn
	watchdog *Watchdog
}

func (c watchedConn) Read(into []byte) (int, error) {
	defer c.watchdog.heard()
	return c.Conn.Read(into)
}

func (c watchedConn) Write(data []byte) (int, error) {
	c.watchdog.written.Add(int64(len(data)))
	c.watchdog.spoke()
	return c.Conn.Write(data)
}

// Reads grows whenever anything arrives.
func (w *Watchdog) Reads() int64 { return w.reads.Load() }

// Inherit is called on the watchdog of a connection that replaces one which was given up, before its own watch begins. If
// the old connection may only have been clogged, the new one gets a longer grace. Otherwise a large write on a slow link
// would be sent again for ever.
func (w *Watchdog) Inherit(old *Watchdog) {
	if old.written.Load() >= cloggingBytes && old.reads.Load() <= fewReads {
		w.grace = min(graceFactor*old.grace, maxGrace)
	}
}

// Watch describes the watch over one connection.
type Watch struct {
	Conn *grpc.ClientConn
	// Quiet is how long a silence lasts before the other end is pinged.
	Quiet time.Duration
	// Expecting reports whether answers are still due, even if something was heard after the last write.
	Expecting func() bool
	// Redial makes a new connection, and reports whether that has answered. Its context ends if the old connection
	// answers.
	Redial func(context.Context) bool
}

// AwaitDrop returns true when the connection is to be given up for the one that Redial last made, and false when ctx ends.
// An idle connection costs nothing, and neither does a busy one.
func (w *Watchdog) AwaitDrop(ctx context.Context, watch Watch) bool {
	for w.awaitSilence(ctx, watch) {
		if w.staysSilent(ctx, watch) {
			return true
		}
	}
	return false
}

// awaitSilence returns once something has been due for watch.Quiet and nothing has come, or with false when ctx ends.
func (w *Watchdog) awaitSilence(ctx context.Context, watch Watch) bool {
	for silence := time.Duration(0); ctx.Err() == nil; {
		reads := w.Reads()
		switch {
		case !w.unanswered.Load() && !watch.Expecting():
			silence = 0
			select {
			case <-w.used:
			case <-ctx.Done():
			}
		case silence >= watch.Quiet:
			return true
		case flow.Sleep(ctx, watchStep) && w.Reads() == reads:
			silence += watchStep
		default:
			silence = 0
		}
	}
	return false
}

// staysSilent pings, and redials for as long as nothing is heard. It reports whether a new connection answered first.
func (w *Watchdog) staysSilent(ctx context.Context, watch Watch) bool {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	silent, heard := context.WithCancel(ctx)
	defer heard()
	reads, wait := w.Reads(), watchStep+w.roundTrip
	helpers.Go(func() {
		defer heard()
		if began := time.Now(); Ping(silent, watch.Conn) {
			w.roundTrip = min(time.Since(began), watch.Quiet)
		}
	})
	helpers.Go(func() {
		defer heard()
		for alone := true; alone; {
			alone = flow.Sleep(silent, watchStep) && w.Reads() == reads
		}
	})
	for ; flow.Sleep(silent, wait); wait = watchStep {
		if watch.Redial(silent) {
			return flow.Sleep(silent, w.grace) && w.Reads() == reads
		}
	}
	return false
}

// Ping reports whether the other end of a connection answers at all. A node does that without a turn of its loop.
func Ping(ctx context.Context, conn *grpc.ClientConn) bool {
	_, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	code := status.Code(err)
	return code != codes.Unavailable && code != codes.DeadlineExceeded && code != codes.Canceled
}
