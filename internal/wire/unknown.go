package wire

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// A replica that skipped what it does not know of a command would differ from those that know it, and nobody would
// notice. Every entry is searched for such parts, so the search is written out: reflection would cost more than applying.

// CheckKnown names a part of the command that this build does not know, if there is one.
func (x *Command) CheckKnown() error {
	var s search
	s.fields(x)
	for _, batch := range x.Writes {
		s.fields(batch)
		searchWrites(&s, batch.Writes)
	}
	if x.Split != nil {
		s.fields(x.Split)
	}
	if d := x.NextDescriptor; d != nil {
		s.fields(d)
		s.fields(d.Absorbing)
		s.fields(d.Frozen)
	}
	if x.Stamp != nil {
		s.fields(x.Stamp)
		s.fields(x.Stamp.Outage)
	}
	if meta.Version(x.Version) > meta.RulesVersion {
		s.unknown = fmt.Errorf("the upgrade to version %d", x.Version)
	}
	if x.Check != nil {
		s.fields(x.Check)
	}
	return s.unknown
}

// CheckWritesKnown is Command.CheckKnown for requested writes. Logging them would silently drop the part that is unknown.
func CheckWritesKnown(batch *api.Writes) error {
	var s search
	s.fields(batch)
	searchWrites(&s, batch.Writes)
	for _, write := range batch.Writes {
		if write.Bulk != nil {
			s.fields(write.Bulk)
		}
	}
	return s.unknown
}

// search looks for unknown fields and values, and keeps the last that it has met.
type search struct{ unknown error }

// fields looks at a message, which may be nil, and not into those that it holds.
func (s *search) fields(message proto.Message) {
	reflected := message.ProtoReflect()
	if unknown := reflected.GetUnknown(); len(unknown) > 0 {
		number, _, _ := protowire.ConsumeTag(unknown)
		s.unknown = fmt.Errorf("field %d of %s", number, reflected.Descriptor().Name())
	}
}

// enum looks at the value of an enum. It skips 0, which every enum has and most writes use.
func (s *search) enum(value protoreflect.Enum) {
	if number := value.Number(); number != 0 && value.Descriptor().Values().ByNumber(number) == nil {
		s.unknown = fmt.Errorf("value %d of %s", number, value.Descriptor().FullName())
	}
}

// searchedWrite is a requested or a logged write, with its own types of kind and of transaction.
type searchedWrite[K, T any] interface {
	proto.Message
	meta.Keyed
	GetKind() K
	GetTransaction() T
	GetAttempt() *api.Attempt
}

type searchedTransaction[W meta.Keyed] interface {
	*api.Transaction | *Transaction
	proto.Message
	meta.Transaction[W]
}

func searchWrites[W searchedWrite[K, T], K protoreflect.Enum, T searchedTransaction[W]](s *search, writes []W) {
	for _, write := range writes {
		s.fields(write)
		s.enum(write.GetKind())
		if t := write.GetTransaction(); t != nil {
			s.fields(t)
			for _, condition := range t.GetConditions() {
				s.fields(condition)
				s.enum(condition.Is)
			}
			s.spans(t.GetScanned())
			for _, deletion := range t.GetRangeDeletions() {
				s.fields(deletion)
				s.fields(deletion.Span)
			}
			searchWrites(s, t.GetThen())
			searchWrites(s, t.GetOtherwise())
		}
		if attempt := write.GetAttempt(); attempt != nil {
			s.attempt(attempt)
		}
	}
}

func (s *search) attempt(attempt *api.Attempt) {
	s.fields(attempt)
	s.spans(attempt.Prepared)
	s.fields(attempt.Origin)
	s.fields(attempt.Origin.GetWrite())
	s.fields(attempt.Verdict)
	for _, fault := range attempt.Verdict.GetFaults() {
		s.fields(fault)
		s.enum(fault.Outcome)
	}
}

func (s *search) spans(spans []*api.Span) {
	for _, span := range spans {
		s.fields(span)
	}
}
