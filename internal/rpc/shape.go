package rpc

import (
	"errors"
	"fmt"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// The generated decoders have no limits of their own. Two bytes of input become a struct of a hundred or more, and
// nested messages are decoded by recursion until the stack is full, which ends the process. So a request's shape is
// checked first, against limits that no request of this project's making reaches.
const (
	// maxDepth lets the transactions of etcd's API, which take two messages each, be nested 30 deep.
	maxDepth = 64
	// maxChildren is the messages directly within one, a little above a transaction's operations.
	maxChildren = 1 << 17
	// maxItems is the messages and list items in all: two full batches of the very smallest, and a largest transaction.
	maxItems = 700_000
)

var (
	errMalformed = errors.New("the request is not valid protobuf")
	errTooDeep   = fmt.Errorf("the request nests messages more than %d deep", maxDepth)
	errTooMany   = fmt.Errorf("the request has more than %d messages in one, or %d items in all; send it in parts", maxChildren, maxItems)
)

// shape tells which fields of a message cost more memory than their bytes: nested messages and lists.
type shape struct {
	// fields is indexed by field number.
	fields []fieldShape
}

type fieldShape struct {
	message *shape
	list    bool
}

// shapes holds a *shape for each protoreflect.MessageDescriptor that has been received.
var shapes sync.Map

// shapeOf gives a message type's shape, which it works out at the first use.
func shapeOf(message protoreflect.MessageDescriptor) *shape {
	known, found := shapes.Load(message)
	if !found {
		known, _ = shapes.LoadOrStore(message, newShape(message, map[protoreflect.FullName]*shape{}))
	}
	return known.(*shape)
}

// newShape works out a shape. begun has the shapes that are being worked out, since a message may contain its own type.
func newShape(message protoreflect.MessageDescriptor, begun map[protoreflect.FullName]*shape) *shape {
	if s := begun[message.FullName()]; s != nil {
		return s
	}
	s := &shape{}
	begun[message.FullName()] = s
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		s.fields = append(s.fields, make([]fieldShape, max(int(field.Number())+1-len(s.fields), 0))...)
		s.fields[field.Number()].list = field.IsList()
		if inner := field.Message(); inner != nil {
			s.fields[field.Number()].message = newShape(inner, begun)
		}
	}
	return s
}

// check refuses an encoding that is past a limit. It allocates nothing.
func (s *shape) check(encoded []byte) error {
	items := 0
	return s.walk(encoded, 1, &items)
}

// walk checks one message and those within it, and adds their messages and list items to items.
func (s *shape) walk(encoded []byte, depth int, items *int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	for children := 0; len(encoded) > 0; {
		number, body, size := nextField(encoded)
		if size < 0 {
			return errMalformed
		}
		encoded = encoded[size:]
		if int(number) >= len(s.fields) {
			continue
		}
		field := s.fields[number]
		if field.message != nil {
			children++
			if err := field.message.walk(body, depth+1, items); err != nil {
				return err
			}
		} else if !field.list {
			continue
		}
		*items++
		if *items > maxItems || children > maxChildren {
			return errTooMany
		}
	}
	return nil
}

// nextField reads the first field of an encoding. The size is negative if the field is malformed. Only a length-delimited
// field has a body.
func nextField(encoded []byte) (number protowire.Number, body []byte, size int) {
	number, kind, tagSize := protowire.ConsumeTag(encoded)
	switch {
	case tagSize < 0 || kind == protowire.StartGroupType:
		return 0, nil, -1
	case kind == protowire.BytesType:
		body, size = protowire.ConsumeBytes(encoded[tagSize:])
	default:
		size = protowire.ConsumeFieldValue(number, kind, encoded[tagSize:])
	}
	if size < 0 {
		return 0, nil, size
	}
	return number, body, tagSize + size
}
