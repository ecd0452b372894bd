package rpc

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

func serve(encoded []byte, into proto.Message) error {
	return codec{serving: true}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(encoded)}, into)
}

// within encodes a body as a field of a field of ..., outermost first.
func within(body []byte, path ...protowire.Number) []byte {
	backwards := slices.Clone(body)
	slices.Reverse(backwards)
	for _, number := range slices.Backward(path) {
		head := protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), uint64(len(backwards)))
		slices.Reverse(head)
		backwards = append(backwards, head...)
	}
	slices.Reverse(backwards)
	return backwards
}

// nested is a frame with a write in a transaction in a write in ...
func nested(times int) []byte {
	return within(nil, append([]protowire.Number{2, 4, 3}, slices.Repeat([]protowire.Number{9, 4}, times)...)...)
}

func TestRequestsThatWouldFillTheStackOrTheHeapAreRefused(t *testing.T) {
	empties := func(field protowire.Number, count int) []byte { return bytes.Repeat(within(nil, field), count) }
	const fill = maxItems + 1
	for name, c := range map[string]struct {
		encoded []byte
		into    proto.Message
		want    error
	}{
		"nested transactions":   {nested(100_000), &api.RequestFrame{}, errTooDeep},
		"empty requests":        {empties(2, fill), &api.RequestFrame{}, errTooMany},
		"empty keys":            {within(empties(1, fill), 2, 3), &api.RequestFrame{}, errTooMany},
		"many smaller lists":    {bytes.Repeat(within(empties(3, 1000), 2, 4), 1000), &api.RequestFrame{}, errTooMany},
		"empty operations":      {empties(2, fill), &api.TxnRequest{}, errTooMany},
		"a number that wraps":   {append(protowire.AppendVarint(nil, (1<<32+2)<<3|2), 0), &api.RequestFrame{}, errMalformed},
		"a length past the end": {[]byte{2<<3 | 2, 9}, &api.RequestFrame{}, errMalformed},
	} {
		if err := serve(c.encoded, c.into); !errors.Is(err, c.want) || proto.Size(c.into) > 0 {
			t.Errorf("%s: got %v, having decoded %d bytes", name, err, proto.Size(c.into))
		}
	}
}

func frameOf(ops ...[]*api.Write) *api.RequestFrame {
	frame := &api.RequestFrame{}
	for _, writes := range ops {
		frame.Requests = append(frame.Requests, &api.Request{Op: &api.Request_Writes{Writes: &api.Writes{Writes: writes}}})
	}
	return frame
}

func TestTheFullestFramesOfClientsAndPeersAreAccepted(t *testing.T) {
	transaction := func(ops int) *api.Write {
		return &api.Write{Transaction: &api.Transaction{Then: slices.Repeat([]*api.Write{{Key: []byte("k")}}, ops)}}
	}
	small := transaction(1000)
	batch := slices.Repeat([]*api.Write{small}, meta.BatchBytes/small.SizeVT())
	for _, message := range []generated{
		frameOf(batch, append(batch, transaction(meta.MaxTransactionOps))),
		&wire.Frame{Requests: slices.Repeat([]*api.Request{{}}, maxChildren+1)},
	} {
		encoded, err := codec{}.Marshal(message)
		if err == nil {
			err = serve(encoded.Materialize(), message.ProtoReflect().New().Interface())
		}
		if err != nil {
			t.Errorf("%T: %v", message, err)
		}
	}
}

func BenchmarkDecodeFrame(b *testing.B) {
	put := &api.Write{Sequence: 1 << 20, FirstSentUptime: 1 << 50, Key: make([]byte, 16), Value: make([]byte, 256)}
	encoded, _ := frameOf(slices.Repeat([]*api.Write{put}, 100)).MarshalVT()
	for name, c := range map[string]codec{"checked": {serving: true}, "unchecked": {}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := c.Unmarshal(mem.BufferSlice{mem.SliceBuffer(encoded)}, &api.RequestFrame{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
