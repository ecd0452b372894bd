package server

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"
	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/frontend/admission"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// DefaultListen is where a node listens unless it is told otherwise.
	DefaultListen = "127.0.0.1:7400"
	// DefaultMemory is a node's memory budget unless it is given one.
	DefaultMemory = 1 << 30
	// MinMemory is the least budget that a node accepts.
	MinMemory = 64 << 20

	// minOpenFiles leaves some descriptors beside the 64 tables that Pebble keeps open under any limit.
	minOpenFiles = 128
	// maxLabelBytes lets a cluster's name and a zone fit in what gossip can say of a node.
	maxLabelBytes = 128
	// httpPortOffset is how far above the node's own port its HTTP port is by default.
	httpPortOffset = 100
)

// Config describes one node. Only Data is required.
type Config struct {
	// Data is the node's directory. If it is empty or missing, the node is a new one.
	Data string
	// Listen is the host and port for clients and other nodes. Port 0 picks a free one.
	Listen string
	// Advertise is the address at which others reach the node, if that is not Listen.
	Advertise string
	// Join has addresses of other nodes. One that answers is enough, and a restart needs none.
	Join []string
	// Cluster is a name that all nodes of a cluster must share. If empty it is the one in Data, or else "shardd".
	Cluster string
	// Zone names a group of nodes that may fail together. If it is empty, a member keeps the zone that it has.
	Zone string
	// HTTP is the address for the status page, /metrics, /healthz, /readyz and /debug/pprof:
	// by default loopback, on Listen's port plus 100.
	HTTP string
	// Memory is the bytes that the node's caches and queues are sized from.
	Memory int64
	// OpenFiles is how many file descriptors the node may use for its engine and its connections: by default the whole
	// limit of the process. Give less if the program has other nodes, or many files of its own.
	OpenFiles int
	// Certs is a directory with ca.crt, tls.crt and tls.key, which are reread when they change. With it every connection
	// is mutual TLS, and users have only the rights that they were granted.
	Certs string
	// Insecure allows listening beyond loopback without Certs, where anyone who can connect can read and write everything.
	Insecure bool
	// Logger may be nil, for no logs. The node writes to it through a bounded queue, so no call waits for it.
	Logger *zap.Logger

	// disk replaces the real file system in tests, unless it is nil.
	disk vfs.FS
}

// ErrConfig marks a Config that cannot work as it is: a bad value, a port on which another program listens, or a data
// directory that is refused. The message says what to change. What may cure itself, such as an address or a clock that is
// not ready at boot, is not an ErrConfig.
var ErrConfig = errors.New("bad configuration")

// configError is an ErrConfig that adds nothing to its cause's message.
type configError struct{ error }

func (e configError) Unwrap() []error { return []error{e.error, ErrConfig} }

// refuse makes an ErrConfig.
func refuse(format string, args ...any) error { return configError{fmt.Errorf(format, args...)} }

func (c Config) withDefaults() Config {
	c.Listen = cmp.Or(c.Listen, DefaultListen)
	c.Memory = cmp.Or(c.Memory, DefaultMemory)
	c.OpenFiles = cmp.Or(c.OpenFiles, admission.FileLimit())
	if c.Logger == nil {
		c.Logger = zap.NewNop()
	}
	return c
}

// check returns the first fault that can be found without the network or the disk.
func (c Config) check() error {
	if c.Data == "" {
		return refuse("a node needs a data directory; give one with --data")
	}
	if c.Memory < MinMemory {
		return refuse("--memory is too small: give at least %s", humanize.IBytes(MinMemory))
	}
	if c.OpenFiles < minOpenFiles {
		return refuse("the node may open only %d files, and needs at least %d; raise the limit, as with ulimit -n or LimitNOFILE",
			c.OpenFiles, minOpenFiles)
	}
	if c.Certs != "" && c.Insecure {
		return refuse("--certs and --insecure contradict each other; give one")
	}
	errs := []error{checkLabel("--cluster", c.Cluster), checkLabel("--zone", c.Zone), checkAddress("--listen", c.Listen)}
	if c.HTTP != "" {
		errs = append(errs, checkAddress("--http", c.HTTP))
	}
	if c.Advertise != "" {
		errs = append(errs, checkDialable("--advertise", c.Advertise))
	}
	for _, seed := range c.Join {
		errs = append(errs, checkDialable("--join", seed))
	}
	return cmp.Or(errs...)
}

func checkLabel(flag, label string) error {
	if len(label) > maxLabelBytes || !utf8.ValidString(label) {
		return refuse("%s %q must be text of at most %d bytes", flag, label, maxLabelBytes)
	}
	return nil
}

// checkAddress checks the syntax of an address to listen on.
func checkAddress(flag, address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = net.LookupPort("tcp", port)
	}
	if err != nil {
		return refuse("%s %q is not an address; give a host and a port, such as %s", flag, address, DefaultListen)
	}
	return nil
}

// checkDialable checks the syntax of an address that others will dial. It does not resolve the name, which need not exist
// yet.
func checkDialable(flag, address string) error {
	host, digits, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(digits, 10, 16)
	if err != nil || portErr != nil || port == 0 || strings.ContainsAny(host, "/@ ") {
		return refuse("%s %q is not an address; give a host and a port, such as 10.0.0.5:7400", flag, address)
	}
	if ip, _ := netip.ParseAddr(host); host == "" || ip.IsUnspecified() {
		return refuse("%s %q is a wildcard; give a host that other nodes can dial", flag, address)
	}
	return nil
}

// listenAddress resolves Listen once, so that what is checked is what is bound.
func (c Config) listenAddress() (*net.TCPAddr, error) {
	address, err := net.ResolveTCPAddr("tcp", c.Listen)
	switch {
	case err != nil:
		return nil, errNotUp("--listen", err)
	case !address.IP.IsLoopback() && c.Certs == "" && !c.Insecure:
		return nil, refuse("--listen %s is beyond loopback, where anyone who can connect can read and write every key; "+
			"add --certs (see shardctl certs create), or --insecure if the network is trusted", c.Listen)
	case (address.IP == nil || address.IP.IsUnspecified()) && c.Advertise == "":
		return nil, refuse("--listen %s is a wildcard; add --advertise with the address at which others reach this node", c.Listen)
	case c.HTTP == "" && address.Port+httpPortOffset > math.MaxUint16:
		return nil, refuse("--listen %s leaves no port %d above it for the status page; choose a lower one, or add --http",
			c.Listen, httpPortOffset)
	}
	return address, nil
}

// advertised is the address that other nodes are told. It keeps Listen's host as it was written, so that a name is
// resolved anew at each dial.
func (c Config) advertised(bound net.Addr) string {
	host, _, _ := net.SplitHostPort(c.Listen)
	_, port, _ := net.SplitHostPort(bound.String())
	return cmp.Or(c.Advertise, net.JoinHostPort(host, port))
}

// httpAddress is the HTTP setting, or else a loopback address with a port that follows from the gRPC port.
func (c Config) httpAddress(listen net.TCPAddr) string {
	if !listen.IP.IsLoopback() {
		listen.IP, listen.Zone = net.IPv4(127, 0, 0, 1), ""
	}
	if listen.Port != 0 {
		listen.Port += httpPortOffset
	}
	return cmp.Or(c.HTTP, listen.String())
}

func (c Config) fileBudget() admission.Budget { return admission.NewBudget(c.OpenFiles, c.Memory) }

// How the memory budget is shared out. The core takes another 3/8, and the garbage collector gets what is idle.

func (c Config) engineBytes() int64  { return c.Memory / 8 * 3 }
func (c Config) cacheBytes() int     { return int(c.Memory / 8) }
func (c Config) watchBytes() int     { return int(c.Memory / 16) }
func (c Config) requestBytes() int64 { return c.Memory / 16 }

// answerBytes bounds one answer of etcd's API, which is whole in memory only for a moment. gRPC sends none above 2 GiB.
func (c Config) answerBytes() int { return int(min(c.Memory/4, 1<<30)) }

// peerQueueBytes bounds each queue of frames for a peer. It holds all that the node's leaders may have proposed at once,
// so only a slow peer loses frames. The frames mostly share that memory with the Raft logs.
func (c Config) peerQueueBytes() int64 { return c.Memory/16 + 2*meta.MaxValueBytes }
