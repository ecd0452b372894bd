package certs

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/shardd/shardd/internal/meta"
)

var errPlainNode = errors.New("the node does not use TLS, and the caller does; start it with --certs, or leave that out here")

// DialOption makes a connection use the directory's certificates. Each time that the node's certificate is not acceptable,
// refused is called with the cause, which gRPC would bury in text of its own.
func (d *Dir) DialOption(refused func(cause error)) grpc.DialOption {
	if d == nil {
		return grpc.EmptyDialOption{}
	}
	return grpc.WithTransportCredentials(dialing{TransportCredentials: credentials.NewTLS(nil), dir: d, refused: refused})
}

// dialing is the gRPC credentials of the end that dials.
type dialing struct {
	credentials.TransportCredentials
	dir     *Dir
	refused func(error)
}

func (d dialing) Clone() credentials.TransportCredentials { return d }

// ClientHandshake accepts only a node's certificate, whatever host name was dialled.
func (d dialing) ClientHandshake(ctx context.Context, _ string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	var refusal error
	var key meta.Fingerprint
	ring := d.dir.keyring(0)
	config := ring.config("h2")
	// The certificate is shown even to a node that will not have it, which can then say why.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &ring.own, nil }
	config.InsecureSkipVerify = true // VerifyConnection takes the place of the check by host name.
	config.VerifyConnection = func(state tls.ConnectionState) error {
		key = fingerprintOf(state.PeerCertificates[0])
		refusal = cmp.Or(ring.verifyNode("the node's certificate", state.PeerCertificates), d.dir.checkBar(meta.NodeUser, key))
		return refusal
	}
	secured := tls.Client(raw, config)
	err := secured.HandshakeContext(ctx)
	if err == nil {
		return d.dir.closeWhenBarred(rawCloser{Conn: secured, raw: raw}, key), Caller{}, nil
	}
	if errors.As(err, &tls.RecordHeaderError{}) {
		refusal = errPlainNode
	}
	if refusal != nil {
		d.refused(refusal)
	}
	return nil, nil, err
}

// config is the TLS settings that both ends share. No session is resumed, so each connection's certificates are checked
// anew.
func (k *keyring) config(protocols ...string) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{k.own}, NextProtos: protocols, MinVersion: tls.VersionTLS13,
		SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
	}
}

// rawCloser closes without TLS's close_notify, which can wait for seconds on a frozen peer, and which HTTP/2 does not
// need.
type rawCloser struct {
	net.Conn
	raw net.Conn
}

func (a rawCloser) Close() error { return a.raw.Close() }
