// Package embed stands in for etcd's package of that name, through which Kubernetes' tests start their server.
// It borrows a server from the test in compat/storage instead, so that no line of Kubernetes has to change.
package embed

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"time"
)

// lenderVariable names the address at which compat/storage lends servers.
const lenderVariable = "COMPAT_LENDER"

// Config has the fields that Kubernetes' tests set. Only WatchProgressNotifyInterval is passed on.
type Config struct {
	WatchProgressNotifyInterval time.Duration

	Name, Dir, InitialCluster string
	UnsafeNoFsync             bool
	QuotaBackendBytes         int64
	ZapLoggerBuilder          any
	ClientTLSInfo             NoTLS

	ListenPeerUrls, AdvertisePeerUrls, ListenClientUrls, AdvertiseClientUrls []url.URL
}

// NewConfig returns an empty Config.
func NewConfig() *Config { return &Config{} }

// InitialClusterFromName returns nothing, since the lender names the members.
func (*Config) InitialClusterFromName(string) string { return "" }

// NewZapLoggerBuilder returns nothing, since the lender keeps the logs.
func NewZapLoggerBuilder(any) any { return nil }

// NoTLS is the security of a borrowed server.
type NoTLS struct{}

// ClientConfig returns no configuration, which means plain text.
func (NoTLS) ClientConfig() (*tls.Config, error) { return nil, nil }

// Etcd is a borrowed server.
type Etcd struct {
	Server *Server
}

// StartEtcd returns a new, empty server that is ready.
func StartEtcd(cfg *Config) (*Etcd, error) {
	loan, err := net.Dial("tcp", os.Getenv(lenderVariable))
	if err != nil {
		return nil, fmt.Errorf("reach the lender at $%s: %w", lenderVariable, err)
	}
	fmt.Fprintln(loan, cfg.WatchProgressNotifyInterval)
	answer, err := bufio.NewReader(loan).ReadString('\n')
	if err != nil {
		loan.Close()
		return nil, fmt.Errorf("borrow a server: %w", err)
	}
	return &Etcd{Server: &Server{loan: loan, urls: strings.Fields(answer)}}, nil
}

// Close gives the server back.
func (e *Etcd) Close() { e.Server.Stop() }

// Err yields no error, since the lender reports a server that fails.
func (*Etcd) Err() <-chan error { return closed[error]() }

// Server lasts for as long as its connection to the lender, so a test that crashes leaves none behind.
type Server struct {
	loan net.Conn
	urls []string
}

// ReadyNotify returns a closed channel.
func (*Server) ReadyNotify() <-chan struct{} { return closed[struct{}]() }

// Stop gives the server back.
func (s *Server) Stop() { s.loan.Close() }

// Cluster returns what has ClientURLs.
func (s *Server) Cluster() *Server { return s }

// ClientURLs has one address for each node.
func (s *Server) ClientURLs() []string { return s.urls }

func closed[T any]() <-chan T {
	c := make(chan T)
	close(c)
	return c
}
