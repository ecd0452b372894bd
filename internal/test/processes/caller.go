package processes

import (
	"bytes"
	"encoding/base64"
	"io"
	"sync/atomic"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// headerTableBytes is HTTP/2's default.
const headerTableBytes = 4096

// caller is who made a connection. On loopback only the metadata of its first call can tell.
type caller struct{ known atomic.Pointer[party] }

// party is empty until it is known, and no link of that name is ever cut.
func (c *caller) party() party {
	if known := c.known.Load(); known != nil {
		return *known
	}
	return ""
}

// identify passes on what comes before the first call, and returns the rest of the connection, from that call on.
func (c *caller) identify(from io.Reader, to io.Writer) io.Reader {
	var preface bytes.Buffer
	_, err := io.CopyN(io.MultiWriter(to, &preface), from, int64(len(http2.ClientPreface)))
	if err != nil || preface.String() != http2.ClientPreface {
		return from
	}
	var held bytes.Buffer
	frames := http2.NewFramer(nil, io.TeeReader(from, &held))
	frames.ReadMetaHeaders = hpack.NewDecoder(headerTableBytes, nil)
	for frame, err := frames.ReadFrame(); err == nil; frame, err = frames.ReadFrame() {
		if call, ok := frame.(*http2.MetaHeadersFrame); ok {
			c.known.Store(new(named(call.Fields)))
			break
		}
		if _, err := held.WriteTo(to); err != nil {
			break
		}
	}
	return io.MultiReader(&held, from)
}

func named(metadata []hpack.HeaderField) party {
	for _, field := range metadata {
		switch field.Name {
		case rpc.CallerNodeKey:
			return party("n" + field.Value)
		case rpc.NodeInfoKey:
			info := &wire.NodeInfo{}
			if data, err := base64.RawStdEncoding.DecodeString(field.Value); err == nil && info.UnmarshalVT(data) == nil {
				return party(info.Address)
			}
		}
	}
	return clients
}
