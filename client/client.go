package client

import (
	"context"

	"github.com/shardd/shardd/internal/kv"
)

// Config says which cluster to connect to.
type Config struct {
	// Endpoints are the addresses (host:port) of some of the nodes. One that is live is enough: the client learns the
	// others from it. Where it cannot reach a node, as behind a forwarded port, its calls go through one that it can.
	Endpoints []string
	// Certs is a directory with ca.crt, tls.crt and tls.key, for a cluster that runs with certificates. The files are read
	// again for each new connection, so they can be replaced while the client runs.
	Certs string
}

// Client is a connection to a cluster. It is safe for any number of goroutines, and keeps no slice that it was passed
// once a call has returned.
type Client struct{ conn *kv.Conn }

// Dial connects to a cluster, trying until an endpoint answers or ctx ends. After that ctx has no effect on the client.
//
// It succeeds on nodes that are not initialised, so that [Admin.Init] can be called. It fails at once with
// [ErrPermission] if the client and the nodes do not accept each other's certificates, and with [ErrUnavailable] if
// their releases share no version of the protocol.
func Dial(ctx context.Context, cfg Config) (*Client, error) {
	c, err := kv.Dial(ctx, cfg.Endpoints, cfg.Certs)
	if err != nil {
		return nil, err
	}
	return &Client{conn: c}, nil
}

// Close ends the client's connections. Calls in progress fail as if cancelled, and later ones with [ErrUnavailable].
// Its locks are no longer renewed, and expire.
func (c *Client) Close() error { return c.conn.Close() }

// convertAll converts the items that a call has returned to a documented type, unless the call has failed.
func convertAll[From, To any](items []From, err error, convert func(From) To) ([]To, error) {
	if err != nil {
		return nil, err
	}
	return mapped(items, convert), nil
}

// mapped returns what convert makes of each item.
func mapped[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
