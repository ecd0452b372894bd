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
	// peerFrame needs no check of its shape, since it is read only from a stream that a member has opened.
	peerFrame = peerPackage + ".Frame"
)

var (
	// buffers is a pool with closely spaced sizes, because a buffer is cleared whole at each use. gRPC's own pool jumps
	// from 32 KiB to 1 MiB.
	buffers = mem.NewTieredBufferPool(4<<10, 8<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 512<<10, 1<<20, 5<<18, 2<<20)
	// standard serves the health and reflection services and etcd's API, whose messages have no generated methods.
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
		return c.unmarshalByReflection(data, v)
	}
	if boundForNode(message) {
		return c.decode(message, data.Materialize(), generated.UnmarshalVTUnsafe)
	}
	buffer := data.MaterializeToBuffer(buffers)
	defer buffer.Free()
	return c.decode(message, buffer.ReadOnlyData(), generated.UnmarshalVT)
}

// unmarshalByReflection is Unmarshal for a message without vtprotobuf's methods.
func (c codec) unmarshalByReflection(data mem.BufferSlice, v any) error {
	buffer := data.MaterializeToBuffer(buffers)
	defer buffer.Free()
	if message, is := v.(protoreflect.ProtoMessage); is && c.serving {
		if err := shapeOf(message.ProtoReflect().Descriptor()).check(buffer.ReadOnlyData()); err != nil {
			return err
		}
	}
	return standard.Unmarshal(mem.BufferSlice{buffer}, v)
}

// decode unmarshals a message. A server first checks the shape of anything but a frame between nodes.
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

// boundForNode reports whether a message's fields may all share one copy of its encoding. That holds for what a node
// receives, since a node copies whatever it keeps for long. A user who kept one small value would keep a whole frame
// alive.
func boundForNode(message generated) bool {
	if _, ok := message.(*api.RequestFrame); ok {
		return true
	}
	return message.ProtoReflect().Descriptor().FullName().Parent() == peerPackage
}
