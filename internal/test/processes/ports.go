package processes

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// Blocks lie below the ports that kernels hand to outgoing connections, so none is taken while its node is down.
const (
	firstBlock = 12000
	blockCount = 100
	blockPorts = 200
	// maxNodes is how many nodes a block serves.
	maxNodes = 9
	// secondPortOffset is where shardd puts its HTTP port by default.
	secondPortOffset = 100
	hiddenPortOffset = 50
)

// Ports is a block of loopback ports. It listens on the block's first port, which keeps other test runs out of it.
type Ports struct {
	base  int
	claim net.Listener
}

// ReservePorts finds a free block.
func ReservePorts() (*Ports, error) {
	for _, block := range rand.Perm(blockCount) {
		ports := &Ports{base: firstBlock + block*blockPorts}
		var err error
		ports.claim, err = net.Listen("tcp", loopback(ports.base))
		if err != nil {
			continue
		}
		if ports.free() {
			return ports, nil
		}
		ports.Release()
	}
	return nil, errors.New("no block of loopback ports is free")
}

func (p *Ports) free() bool {
	for node := range maxNodes {
		for _, address := range []string{p.Address(node), p.SecondAddress(node), p.hiddenAddress(node)} {
			listener, err := net.Listen("tcp", address)
			if err != nil {
				return false
			}
			listener.Close()
		}
	}
	return true
}

// Port is the main port of a node, counting from 0. They are consecutive.
func (p *Ports) Port(node int) int { return p.base + 1 + node }

// Address is the main address of a node.
func (p *Ports) Address(node int) string { return loopback(p.Port(node)) }

// SecondAddress is one more address for a node.
func (p *Ports) SecondAddress(node int) string { return loopback(p.Port(node) + secondPortOffset) }

// hiddenAddress is where a node listens if a proxy has its main address.
func (p *Ports) hiddenAddress(node int) string { return loopback(p.Port(node) + hiddenPortOffset) }

// Release gives the block up.
func (p *Ports) Release() { p.claim.Close() }

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
