package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	// freshTimeout is how long a lookup is waited for when an earlier answer could be used instead.
	freshTimeout = 50 * time.Millisecond
	// lookupInterval is the age at which a running lookup is joined by a second, in case the name server has since come
	// back.
	lookupInterval = time.Second
	// maxLookups bounds the lookups of one name that run at once, each of which holds sockets.
	maxLookups = 8
	// dialStagger is how long each address of a name gets before the next is dialled as well.
	dialStagger = 50 * time.Millisecond
)

// LookupError says that a host name could not be resolved.
type LookupError struct {
	Host   string
	Reason string
}

func (e *LookupError) Error() string {
	return fmt.Sprintf("the lookup of %s failed (%s)", e.Host, e.Reason)
}

// Resolution is what a host:port stands for.
type Resolution struct {
	// Addresses are each an ip:port. They may be from an earlier lookup, if the latest is slow or has failed.
	Addresses []string
	// Err is a LookupError if the latest lookup has failed. It is never nil without Addresses.
	Err error
}

// Names resolves host names so that slow or dead name servers do the least harm.
//
// A lookup outlives the caller that started it, so a name that is slower than any one try to connect still serves
// the next. The last good answer stands in while lookups are slow or fail. That is safe because both ends of every
// connection check who is at the other.
type Names struct {
	// life ends at Close, and with it the lookups.
	life    context.Context
	stop    context.CancelFunc
	lookups sync.WaitGroup

	mu    sync.Mutex
	hosts map[string]*host
}

// host is what is known of one name.
type host struct {
	// ips is the last good answer, and err the error of the latest lookup that has ended.
	ips []net.IPAddr
	err error
	// askedAt is when the lookup began that gave ips or err, and startedAt when the newest did.
	askedAt, startedAt time.Time
	// running counts the lookups in progress.
	running int
	// answered is closed, and replaced, whenever a lookup ends.
	answered chan struct{}
}

// NewNames makes a resolver that asks the name servers of net.DefaultResolver.
func NewNames() *Names {
	n := &Names{hosts: map[string]*host{}}
	n.life, n.stop = context.WithCancel(context.Background())
	return n
}

// Close abandons the lookups in progress.
func (n *Names) Close() {
	n.mu.Lock()
	n.stop()
	n.mu.Unlock()
	n.lookups.Wait()
}

// Resolve looks up the host of a host:port. It waits until ctx ends only for a name that has never resolved.
func (n *Names) Resolve(ctx context.Context, address string) Resolution {
	name, port, err := net.SplitHostPort(address)
	if err != nil {
		return Resolution{Err: err}
	}
	if _, err := netip.ParseAddr(name); err == nil || name == "" {
		return Resolution{Addresses: []string{address}}
	}
	answered, staleAt := n.refresh(name)
	if !staleAt.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, staleAt)
		defer cancel()
	}
	select {
	case <-answered:
	case <-ctx.Done():
	case <-n.life.Done():
	}
	return n.known(name, port)
}

// refresh makes sure that a recent lookup of a name is running. If there is an earlier answer, staleAt is when to stop
// waiting and use that.
func (n *Names) refresh(name string) (answered <-chan struct{}, staleAt time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	h := n.hosts[name]
	if h == nil {
		h = &host{answered: make(chan struct{})}
		n.hosts[name] = h
	}
	now := time.Now()
	due := h.askedAt.Equal(h.startedAt) || now.Sub(h.startedAt) >= lookupInterval
	if due && h.running < maxLookups && n.life.Err() == nil {
		h.running++
		h.startedAt = now
		n.lookups.Go(func() { n.lookUp(name, h, now) })
	}
	if len(h.ips) > 0 {
		staleAt = h.startedAt.Add(freshTimeout)
	}
	return h.answered, staleAt
}

// lookUp runs one lookup, and stores its outcome unless a later lookup has ended first.
func (n *Names) lookUp(name string, h *host, askedAt time.Time) {
	// A shared resolver would only join this lookup to the one that is stuck.
	system := net.DefaultResolver
	resolver := &net.Resolver{PreferGo: system.PreferGo, StrictErrors: system.StrictErrors, Dial: system.Dial}
	ips, err := resolver.LookupIPAddr(n.life, name)

	n.mu.Lock()
	defer n.mu.Unlock()
	h.running--
	newest := askedAt.After(h.askedAt)
	if newest {
		h.askedAt, h.err = askedAt, err
	}
	if err == nil && (newest || len(h.ips) == 0) {
		h.ips = ips
	}
	close(h.answered)
	h.answered = make(chan struct{})
}

// known gives what the lookups of a name have found so far.
func (n *Names) known(name, port string) (r Resolution) {
	n.mu.Lock()
	defer n.mu.Unlock()
	h := n.hosts[name]
	for _, ip := range h.ips {
		r.Addresses = append(r.Addresses, net.JoinHostPort(ip.String(), port))
	}
	switch failure, isDNS := errors.AsType[*net.DNSError](h.err); {
	case isDNS && !failure.IsTimeout:
		r.Err = &LookupError{Host: name, Reason: failure.Err}
	case h.err != nil || len(h.ips) == 0:
		r.Err = &LookupError{Host: name, Reason: "no name server has answered"}
	}
	return r
}

// Dial opens a TCP connection to whichever address of a host:port takes one first. It prefers them in the resolver's order.
func (n *Names) Dial(ctx context.Context, address string) (*net.TCPConn, error) {
	resolved := n.Resolve(ctx, address)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		conn net.Conn
		err  error
	}
	outcomes := make(chan outcome)
	var winner *net.TCPConn
	failures := []error{resolved.Err}
	for untried, pending := resolved.Addresses, 0; ; {
		var next <-chan time.Time
		if len(untried) > 0 && winner == nil {
			go func(address string) {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
				outcomes <- outcome{conn, err}
			}(untried[0])
			untried = untried[1:]
			pending++
			next = time.After(dialStagger)
		}
		if pending == 0 {
			break
		}
		select {
		case <-next:
		case o := <-outcomes:
			pending--
			switch {
			case o.err != nil:
				failures = append(failures, o.err)
			case winner == nil:
				winner = o.conn.(*net.TCPConn)
				cancel()
			default:
				_ = o.conn.Close()
			}
		}
	}
	if winner == nil {
		return nil, errors.Join(failures...)
	}
	return winner, nil
}
