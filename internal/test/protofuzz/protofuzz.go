// Package protofuzz turns a fuzzer's bytes into changes of protobuf messages. Changed bytes of an encoding seldom get past
// a decoder and the checks behind it; a good message with one extreme field often does.
package protofuzz

import (
	"bytes"
	"math"
	"math/rand/v2"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Tape is a series of choices. Once it has run out, each is the first.
type Tape []byte

// Samples gives the same random tapes every time, for a corpus to start from.
func Samples(count, length int) [][]byte {
	random, tapes := rand.NewChaCha8([32]byte{}), make([][]byte, count)
	for i := range tapes {
		tapes[i] = make([]byte, length)
		_, _ = random.Read(tapes[i])
	}
	return tapes
}

// Pick chooses a number below n.
func (t *Tape) Pick(n int) int {
	if len(*t) == 0 {
		return 0
	}
	picked := int((*t)[0]) % n
	*t = (*t)[1:]
	return picked
}

// OneOf chooses an item.
func OneOf[T any](t *Tape, items ...T) T { return items[t.Pick(len(items))] }

// Sent gives a message with up to three changes, as it is when it has been encoded and decoded.
func Sent[M proto.Message](t *Tape, message M) M {
	changed := proto.Clone(message)
	for range t.Pick(4) {
		t.change(OneOf(t, within(changed.ProtoReflect())...))
	}
	encoded, err := proto.Marshal(changed)
	if err == nil {
		err = proto.Unmarshal(encoded, changed)
	}
	if err != nil {
		panic(err)
	}
	return changed.(M)
}

// within lists a message and all that it holds, in the order of their fields.
func within(message protoreflect.Message) []protoreflect.Message {
	all := []protoreflect.Message{message}
	for fields, i := message.Descriptor().Fields(), 0; i < fields.Len(); i++ {
		switch field := fields.Get(i); {
		case field.Message() == nil || !message.Has(field):
		case field.IsList():
			for list, j := message.Get(field).List(), 0; j < list.Len(); j++ {
				all = append(all, within(list.Get(j).Message())...)
			}
		default:
			all = append(all, within(message.Get(field).Message())...)
		}
	}
	return all
}

func (t *Tape) change(message protoreflect.Message) {
	fields := message.Descriptor().Fields()
	switch field := fields.Get(t.Pick(fields.Len())); {
	case t.Pick(8) == 7:
		message.Clear(field)
	case field.IsList():
		t.changeList(field, message.Mutable(field).List())
	case field.Message() != nil:
		message.Set(field, message.NewField(field))
	default:
		message.Set(field, t.scalar(field, message.Get(field)))
	}
}

func (t *Tape) changeList(field protoreflect.FieldDescriptor, list protoreflect.List) {
	if list.Len() == 0 || t.Pick(4) == 0 {
		list.Append(list.NewElement())
	}
	switch i := t.Pick(list.Len()); {
	case t.Pick(4) == 1:
		list.Append(list.Get(i))
	case t.Pick(4) == 1:
		list.Truncate(i)
	case field.Message() == nil:
		list.Set(i, t.scalar(field, list.Get(i)))
	}
}

func (t *Tape) scalar(field protoreflect.FieldDescriptor, old protoreflect.Value) protoreflect.Value {
	switch was := old.Interface().(type) {
	case bool:
		return protoreflect.ValueOfBool(!was)
	case protoreflect.EnumNumber:
		return protoreflect.ValueOfEnum(protoreflect.EnumNumber(t.Pick(field.Enum().Values().Len()+2) - 1))
	case int32:
		return protoreflect.ValueOfInt32(int32(t.number(int64(was))))
	case int64:
		return protoreflect.ValueOfInt64(t.number(was))
	case uint32:
		return protoreflect.ValueOfUint32(uint32(t.number(int64(was))))
	case uint64:
		return protoreflect.ValueOfUint64(uint64(t.number(int64(was))))
	case []byte:
		return protoreflect.ValueOfBytes(t.bytes(was))
	case string:
		return protoreflect.ValueOfString(string(bytes.ToValidUTF8(t.bytes([]byte(was)), nil)))
	default:
		return old
	}
}

func (t *Tape) number(was int64) int64 {
	small, power := int64(t.Pick(8)), int64(1)<<t.Pick(63)
	return OneOf(t, small, -small, was+small, was-small, power, was+power, was-power, math.MaxInt64-small, math.MinInt64+small)
}

func (t *Tape) bytes(was []byte) []byte {
	unit := []byte{OneOf[byte](t, 0, 1, '/', '9', 'a', 'm', 'z', 0xff)}
	// The long ones lie around the longest key.
	length := OneOf(t, 0, 1, 1, 2, 16, 4096, 4097, 20_000)
	return append(bytes.Clone(was[:OneOf(t, 0, len(was)/2, len(was))]), bytes.Repeat(unit, length)...)
}
