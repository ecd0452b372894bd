package gateway

import (
	"bytes"
	"errors"
	"io"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// smallBytes bounds each request of a stream. largeBytes bounds any other, and holds the largest value in base64.
	smallBytes = 64 << 10
	largeBytes = 2 * meta.MaxValueBytes
	// maxObjects bounds the messages in a request, since two bytes of JSON become a struct of a hundred or more. An operation
	// of a transaction is two.
	maxObjects = 2*meta.MaxTransactionOps + 1
	// maxDepth bounds the nesting of messages, which are decoded by recursion.
	maxDepth = 64
)

// body is the body of an HTTP request. It fails once a request within it is past a limit.
type body struct {
	reader io.Reader
	limit  int
	// refuse is nil unless the body is a stream of requests. It then ends the call for one that cannot be decoded.
	refuse func(error)
	// size and objects are those of the present request.
	size, objects int
}

func (b *body) Read(into []byte) (int, error) {
	n, err := b.reader.Read(into)
	b.size += n
	b.objects += bytes.Count(into[:n], []byte("{"))
	switch {
	case b.size > b.limit:
		return 0, rpctypes.ErrGRPCRequestTooLarge
	case b.objects > maxObjects:
		return 0, rpctypes.ErrGRPCTooManyOps
	}
	return n, err
}

// Close leaves the body to the HTTP server.
func (b *body) Close() error { return nil }

// refusalOf gives the status of a request that could not be read or decoded.
func refusalOf(err error) error {
	if _, is := status.FromError(err); is {
		return err
	}
	return status.Error(codes.InvalidArgument, err.Error())
}

// marshaler is the JSON that etcd speaks.
type marshaler struct{ runtime.JSONPb }

func newMarshaler() *marshaler {
	return &marshaler{runtime.JSONPb{
		MarshalOptions:   protojson.MarshalOptions{UseProtoNames: true},
		UnmarshalOptions: protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxDepth},
	}}
}

// NewDecoder gives each request of a stream the limits anew. The generated routes would only stop reading at one that is
// malformed, and leave its caller waiting, so such a request ends the call.
func (m *marshaler) NewDecoder(from io.Reader) runtime.Decoder {
	decoder := m.JSONPb.NewDecoder(from)
	stream, is := from.(*body)
	if !is || stream.refuse == nil {
		return decoder
	}
	return runtime.DecoderFunc(func(request any) error {
		stream.size, stream.objects = 0, 0
		err := decoder.Decode(request)
		if err != nil && !errors.Is(err, io.EOF) {
			stream.refuse(refusalOf(err))
			return io.EOF
		}
		return err
	})
}
