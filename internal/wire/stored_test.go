package wire

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
)

func TestNothingStoredIsDefinedByTheBatchService(t *testing.T) {
	seen := map[protoreflect.FullName]bool{}
	var visit func(protoreflect.Descriptor)
	visit = func(d protoreflect.Descriptor) {
		if d == nil || seen[d.FullName()] {
			return
		}
		seen[d.FullName()] = true
		if strings.HasSuffix(d.ParentFile().Path(), "batch.proto") {
			t.Errorf("%s is stored", d.FullName())
		}
		if message, ok := d.(protoreflect.MessageDescriptor); ok {
			for i := range message.Fields().Len() {
				visit(message.Fields().Get(i).Message())
				visit(message.Fields().Get(i).Enum())
			}
		}
	}
	stored := File_shardd_wire_v1_stored_proto.Messages()
	for i := range stored.Len() {
		visit(stored.Get(i))
	}
}
