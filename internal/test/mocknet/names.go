// Package mocknet is the faulty surroundings that tests give to clients and nodes, all on loopback: a name server that
// can be slow, and a proxy that can be far away or forget its connections.
package mocknet

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// Never is a delay after which no resolver is still waiting.
const Never = time.Hour

// Serving is on the stack of a NameServer's one goroutine, for tests that look for leaks.
const Serving = "github.com/shardd/shardd/internal/test/mocknet.(*NameServer).serve"

// maxQueryBytes is more than any query takes.
const maxQueryBytes = 1500

// NameServer answers DNS queries over UDP. Of a name that it was not given, it says that there is no such host.
type NameServer struct {
	socket net.PacketConn

	mu     sync.Mutex
	ips    map[string][]string
	delays map[string]time.Duration
}

// StartNameServer listens on a free port.
func StartNameServer() (*NameServer, error) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &NameServer{socket: socket, ips: map[string][]string{}, delays: map[string]time.Duration{}}
	go s.serve()
	return s, nil
}

// Addr is the server's ip:port.
func (s *NameServer) Addr() string { return s.socket.LocalAddr().String() }

// Close stops the server.
func (s *NameServer) Close() { _ = s.socket.Close() }

// Set makes a name stand for some IP addresses, in their order. Without any, the name does not exist.
func (s *NameServer) Set(name string, ips ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ips[strings.ToLower(name)] = ips
}

// Delay holds back the answers to later queries for a name.
func (s *NameServer) Delay(name string, delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delays[strings.ToLower(name)] = delay
}

func (s *NameServer) serve() {
	buffer := make([]byte, maxQueryBytes)
	for {
		count, from, err := s.socket.ReadFrom(buffer)
		if err != nil {
			return
		}
		var query dnsmessage.Message
		if query.Unpack(buffer[:count]) != nil || len(query.Questions) != 1 {
			continue
		}
		answer, delay := s.answer(query.ID, query.Questions[0])
		time.AfterFunc(delay, func() {
			if packet, err := answer.Pack(); err == nil {
				_, _ = s.socket.WriteTo(packet, from) // The asker may have given up.
			}
		})
	}
}

func (s *NameServer) answer(id uint16, question dnsmessage.Question) (dnsmessage.Message, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := strings.ToLower(strings.TrimSuffix(question.Name.String(), "."))
	answer := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: id, Response: true, Authoritative: true, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	if len(s.ips[name]) == 0 {
		answer.RCode = dnsmessage.RCodeNameError
	}
	header := dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET}
	for _, text := range s.ips[name] {
		switch ip := netip.MustParseAddr(text); {
		case ip.Is4() && question.Type == dnsmessage.TypeA:
			answer.Answers = append(answer.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: ip.As4()}})
		case ip.Is6() && question.Type == dnsmessage.TypeAAAA:
			answer.Answers = append(answer.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: ip.As16()}})
		}
	}
	return answer, s.delays[name]
}

// UseNameServer sends all of this process's DNS queries to one ip:port. No other goroutine may be resolving a name.
func UseNameServer(address string) {
	server := net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address))
	net.DefaultResolver = &net.Resolver{
		PreferGo: true,
		Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := net.DialUDP("udp", nil, server)
			if err != nil {
				return nil, err
			}
			// The resolver would otherwise go on reading after its lookup was abandoned, which looks like a leak.
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			return conn, nil
		},
	}
}

// Names is a name server that the whole process uses, from the first call until it ends. Call it first in TestMain.
var Names = sync.OnceValue(func() *NameServer {
	s, err := StartNameServer()
	if err != nil {
		panic(err)
	}
	UseNameServer(s.Addr())
	return s
})
