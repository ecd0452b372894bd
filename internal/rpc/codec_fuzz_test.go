package rpc

import (
	"bytes"
	"cmp"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/shardd/shardd/api"
)

// everyMessage lists the project's own, those that it stores included, with RequestFrame first.
func everyMessage() (kinds []protoreflect.MessageType) {
	protoregistry.GlobalTypes.RangeMessages(func(kind protoreflect.MessageType) bool {
		if _, ours := kind.New().Interface().(generated); ours {
			kinds = append(kinds, kind)
		}
		return true
	})
	slices.SortFunc(kinds, func(a, b protoreflect.MessageType) int {
		return cmp.Compare(a.Descriptor().FullName(), b.Descriptor().FullName())
	})
	return slices.Insert(kinds, 0, (&api.RequestFrame{}).ProtoReflect().Type())
}

func depthOf(message protoreflect.Message) (depth int) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil || field.IsMap():
		case field.IsList():
			for i := range value.List().Len() {
				depth = max(depth, depthOf(value.List().Get(i).Message()))
			}
		default:
			depth = max(depth, depthOf(value.Message()))
		}
		return true
	})
	return depth + 1
}

// FuzzCodec checks that whatever a node decodes is within the limits, and survives being sent on.
func FuzzCodec(f *testing.F) {
	kinds := everyMessage()
	for i := range kinds {
		f.Add(uint8(i), within([]byte{1 << 3, 7}, 2))
	}
	f.Add(uint8(0), nested(6))
	f.Add(uint8(0), nested(7))
	f.Fuzz(func(t *testing.T, which uint8, encoded []byte) {
		kind := kinds[int(which)%len(kinds)]
		first, second := kind.New().Interface(), kind.New().Interface()
		if serve(encoded, first) != nil {
			return
		}
		if depth := depthOf(first.ProtoReflect()); depth > maxDepth && kind.Descriptor().FullName() != peerFrame {
			t.Fatalf("a %T was decoded %d deep", first, depth)
		}
		sent := mustEncode(t, first)
		if err := serve(sent, second); err != nil || !bytes.Equal(sent, mustEncode(t, second)) {
			t.Fatalf("%T{%v} was sent on as {%v}, %v", first, first, second, err)
		}
	})
}

func mustEncode(t *testing.T, message proto.Message) []byte {
	encoded, err := codec{}.Marshal(message)
	if err != nil {
		t.Fatal(err)
	}
	defer encoded.Free()
	return encoded.Materialize()
}
