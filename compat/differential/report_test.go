package differential

import (
	"fmt"
	"hash/crc32"
	"strings"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// shownCalls is how many calls lead up to a difference in its report.
	shownCalls = 4
	// shownFields is how many differing fields a report has from each side.
	shownFields = 8
	// shownBytes is the length above which a value is shown by its size and checksum.
	shownBytes = 32
)

// outcome is an answer or an error.
type outcome struct {
	answer proto.Message
	err    error
}

// lines has one line for each field that is set, or one for the error.
func (o outcome) lines() []string {
	if o.err != nil {
		s := status.Convert(o.err)
		return []string{fmt.Sprintf("error %v: %q", s.Code(), s.Message())}
	}
	return flatten("", o.answer.ProtoReflect())
}

// compare ends the test if two outcomes differ, and shows the fields that only one of them has.
func (tr *trial) compare(what string, etcd, shardd outcome) {
	if etcd.err == nil && shardd.err == nil && proto.Equal(etcd.answer, shardd.answer) {
		return
	}
	want, got := etcd.lines(), shardd.lines()
	if etcd.err != nil && shardd.err != nil && want[0] == got[0] {
		return
	}
	tr.fail("%s differs\n  only etcd:%s\n  only shardd:%s", what, without(want, got), without(got, want))
}

func without(lines, others []string) (text string) {
	shared := map[string]bool{}
	for _, line := range others {
		shared[line] = true
	}
	count := 0
	for _, line := range lines {
		if !shared[line] {
			if count++; count <= shownFields {
				text += "\n    " + line
			}
		}
	}
	if count > shownFields {
		text += fmt.Sprintf("\n    and %d more", count-shownFields)
	}
	return text
}

// note keeps a call for the report.
func (tr *trial) note(name string, request proto.Message) {
	tr.calls = append(tr.calls, fmt.Sprintf("%d: at revision %d, %s %s", len(tr.calls)+1, tr.revision, name, inline(request.ProtoReflect())))
}

// fail ends the test with the calls that led here, and the command that makes them again.
func (tr *trial) fail(format string, args ...any) {
	tr.t.Helper()
	err := tr.ordered.Wait()
	order := tr.reshaper.Last
	if err != nil {
		order = err.Error()
	}
	tr.t.Fatalf("%s\nthe last calls:\n  %s\ncompacted at %d; the last order: %s\n"+
		"replay: make test-differential ARGS='-run SameAnswers -seed=%d -steps=%d -overlap=%t -odd=%t'",
		fmt.Sprintf(format, args...), strings.Join(tr.calls[max(0, len(tr.calls)-shownCalls):], "\n  "),
		tr.compacted, order, tr.seed, *steps, *overlap, *withOdd)
}

// eachField visits the fields that are set, in order, and each element of a list. index is empty outside lists.
func eachField(m protoreflect.Message, visit func(name, index string, value protoreflect.Value, field protoreflect.FieldDescriptor)) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case !m.Has(field):
		case field.IsList():
			list := m.Get(field).List()
			for j := range list.Len() {
				visit(string(field.Name()), fmt.Sprintf("[%d]", j), list.Get(j), field)
			}
		default:
			visit(string(field.Name()), "", m.Get(field), field)
		}
	}
}

// flatten gives each field its own line, with its path. A stored key and its value share one.
func flatten(path string, m protoreflect.Message) (lines []string) {
	eachField(m, func(name, index string, value protoreflect.Value, field protoreflect.FieldDescriptor) {
		if field.Message() != nil && field.Message().Name() != "KeyValue" {
			lines = append(lines, flatten(path+name+index+".", value.Message())...)
		} else {
			lines = append(lines, path+name+index+": "+show(value, field))
		}
	})
	if lines == nil {
		return []string{path + "{}"}
	}
	return lines
}

func inline(m protoreflect.Message) string {
	var parts []string
	eachField(m, func(name, _ string, value protoreflect.Value, field protoreflect.FieldDescriptor) {
		parts = append(parts, name+":"+show(value, field))
	})
	return "{" + strings.Join(parts, " ") + "}"
}

func show(value protoreflect.Value, field protoreflect.FieldDescriptor) string {
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		return inline(v)
	case protoreflect.EnumNumber:
		if known := field.Enum().Values().ByNumber(v); known != nil {
			return string(known.Name())
		}
	case []byte:
		if len(v) > shownBytes {
			return fmt.Sprintf("(%d bytes, checksum %x)", len(v), crc32.ChecksumIEEE(v))
		}
		return fmt.Sprintf("%q", v)
	}
	return value.String()
}
