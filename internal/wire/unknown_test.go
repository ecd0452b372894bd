package wire

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

type path []protoreflect.FieldDescriptor

func (p path) String() string {
	names := []string{"Command"}
	for _, field := range p {
		names = append(names, string(field.Name()))
	}
	return strings.Join(names, ".")
}

// build makes a command that holds only the message at the end of the path.
func (p path) build() (command *Command, end protoreflect.Message) {
	command = &Command{}
	end = command.ProtoReflect()
	for _, field := range p {
		if field.IsList() {
			end = end.Mutable(field).List().AppendMutable().Message()
		} else {
			end = end.Mutable(field).Message()
		}
	}
	return command, end
}

// pathsFrom lists every way on from a path to a message that takes no field twice.
func pathsFrom(p path) []path {
	all := []path{p}
	_, end := p.build()
	for i, fields := 0, end.Descriptor().Fields(); i < fields.Len(); i++ {
		if field := fields.Get(i); field.Message() != nil && !slices.Contains(p, field) {
			all = append(all, pathsFrom(append(slices.Clone(p), field))...)
		}
	}
	return all
}

// checkDecoded checks a command as a replica gets it.
func checkDecoded(t *testing.T, command *Command) error {
	encoded, err := command.MarshalVT()
	decoded := &Command{}
	if err != nil || decoded.UnmarshalVTUnsafe(encoded) != nil {
		t.Fatalf("%v does not survive its encoding", command)
	}
	return decoded.CheckKnown()
}

// This goes by the schema, so it fails when a message or an enum is added that the search does not reach.
func TestAnUnknownPartIsFoundAtAnyDepthOfACommand(t *testing.T) {
	for _, p := range pathsFrom(nil) {
		command, end := p.build()
		if err := checkDecoded(t, command); err != nil {
			t.Errorf("%v is known, and the search gives %v", p, err)
		}
		end.SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
		if err := checkDecoded(t, command); err == nil || err.Error() != "field 999 of "+string(end.Descriptor().Name()) {
			t.Errorf("for an unknown field in %v the search gives %v", p, err)
		}
		for i, fields := 0, end.Descriptor().Fields(); i < fields.Len(); i++ {
			if field := fields.Get(i); field.Enum() != nil {
				command, end := p.build()
				end.Set(field, protoreflect.ValueOfEnum(99))
				if err := checkDecoded(t, command); err == nil || !strings.HasPrefix(err.Error(), "value 99 of") {
					t.Errorf("for an unknown %s in %v the search gives %v", field.Name(), p, err)
				}
			}
		}
	}
}

// BenchmarkCheckKnown takes a hundred puts.
func BenchmarkCheckKnown(b *testing.B) {
	batch := &Writes{}
	for range 100 {
		batch.Writes = append(batch.Writes, &Write{Key: []byte("key")})
	}
	command := &Command{Writes: []*Writes{batch}}
	b.ReportAllocs()
	for b.Loop() {
		if err := command.CheckKnown(); err != nil {
			b.Fatal(err)
		}
	}
}
