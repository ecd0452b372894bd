package rpc

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/shardd/shardd/api"
)

// peerPackage holds the messages that pass only between nodes.
const peerPackage protoreflect.FullName = "shardd.wire.v1"

var (
	// buffers has close tiers because a buffer is cleared whole at each use, and gRPC's own pool goes from 32 KiB to 1 MiB.
	buffers = mem.NewTieredBufferPool(4<<10, 8<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 512<<10, 1<<20, 5<<18, 2<<20)
	// standard serves the health and reflection services, whose messages have no generated methods.
	standard = encoding.GetCodecV2(proto.Name)
)

// generated is a message with vtprotobuf's methods.
type generated interface {
	ProtoReflect() protoreflect.Message
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVT([]byte) error
	UnmarshalVTUnsafe([]byte) error
}

// codec is protobuf without reflection. No message that it decodes refers to gRPC's buffers.
type codec struct{}

func (codec) Name() string { return proto.Name }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	message, ok := v.(generated)
	if !ok {
		return standard.Marshal(v)
	}
	buffer := newBuffer(message.SizeVT())
	if _, err := message.MarshalToSizedBufferVT(buffer.ReadOnlyData()); err != nil {
		buffer.Free()
		return nil, err
	}
	return mem.BufferSlice{buffer}, nil
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	message, ok := v.(generated)
	if !ok {
		return standard.Unmarshal(data, v)
	}
	if boundForNode(message) {
		return message.UnmarshalVTUnsafe(data.Materialize())
	}
	buffer := data.MaterializeToBuffer(buffers)
	defer buffer.Free()
	return message.UnmarshalVT(buffer.ReadOnlyData())
}

func newBuffer(size int) mem.Buffer {
	if mem.IsBelowBufferPoolingThreshold(size) {
		return make(mem.SliceBuffer, size)
	}
	return mem.NewBuffer(buffers.Get(size), buffers)
}

// boundForNode picks the messages whose fields may all share one copy of the encoding. A node copies what it keeps for
// long, whereas a user who kept one small value would pin a whole frame.
func boundForNode(message generated) bool {
	if _, ok := message.(*api.RequestFrame); ok {
		return true
	}
	return message.ProtoReflect().Descriptor().FullName().Parent() == peerPackage
}
