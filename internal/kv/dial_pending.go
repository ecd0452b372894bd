package kv

import (
	"context"
	"sync"
	"time"
)

// pendingDials keeps a client from piling dials onto an address that is slow to answer.
//
// When a whole cluster is slow, every round for every node would ask each of the others to relay, and those handshakes
// would slow it further. So while an address has a dial pending, it gets a dial for a relay only if it has had no dial for
// roundInterval. The others wait for its first answer. A node's own dials never wait, as their rounds bound them.
type pendingDials struct {
	mu sync.Mutex
	// at is by ip:port, so a slow name server holds up nothing here.
	at map[string]*dialGroup
}

// dialGroup is the dials that are pending at one address. It ends when one is answered, or all have been given up.
type dialGroup struct {
	pending   int
	lastBegan time.Time
	// ended is closed once answered is set.
	ended    chan struct{}
	answered bool
}

// run calls connect when it may, unless ctx ends first. connect must return once the address has answered, or ctx has ended.
func (p *pendingDials) run(ctx context.Context, address string, relayed bool, connect func() error) error {
	for ctx.Err() == nil {
		group, wait := p.join(address, relayed)
		if wait == 0 {
			err := connect()
			p.leave(address, group, ctx.Err() == nil)
			return err
		}
		select {
		case <-group.ended:
			if group.answered {
				return connect()
			}
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// join counts a dial into its address's group, or else says how long it must wait before it asks again.
func (p *pendingDials) join(address string, relayed bool) (group *dialGroup, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	group = p.at[address]
	if group == nil {
		group = &dialGroup{ended: make(chan struct{})}
		p.at[address] = group
	} else if left := roundInterval - time.Since(group.lastBegan); relayed && left > 0 {
		return group, left
	}
	group.pending++
	group.lastBegan = time.Now()
	return group, 0
}

// leave counts a dial out. A refusal is an answer too.
func (p *pendingDials) leave(address string, group *dialGroup, answered bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	group.pending--
	if p.at[address] == group && (answered || group.pending == 0) {
		delete(p.at, address)
		group.answered = answered
		close(group.ended)
	}
}
