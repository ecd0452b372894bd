package rpc

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/shardd/shardd/api"
)

const (
	// peerPackage holds the messages that pass only between nodes.
	peerPackage protoreflect.FullName = "shardd.wire.v1"
	// peerFrame is read only from a stream that a member has opened.
	peerFrame = peerPackage + ".Frame"
)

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
type codec struct {
	// serving says that anyone may have sent what is decoded.
	serving bool
}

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

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	message, ok := v.(generated)
	if !ok {
		return standard.Unmarshal(data, v)
	}
	if boundForNode(message) {
		return c.decode(message, data.Materialize(), generated.UnmarshalVTUnsafe)
	}
	buffer := data.MaterializeToBuffer(buffers)
	defer buffer.Free()
	return c.decode(message, buffer.ReadOnlyData(), generated.UnmarshalVT)
}

func (c codec) decode(message generated, encoded []byte, unmarshal func(generated, []byte) error) error {
	if c.serving {
		if kind := message.ProtoReflect().Descriptor(); kind.FullName() != peerFrame {
			if err := shapeOf(kind).check(encoded); err != nil {
				return err
			}
		}
	}
	return unmarshal(message, encoded)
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
