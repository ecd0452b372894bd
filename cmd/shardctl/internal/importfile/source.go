package importfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// maxTokenBytes is the largest value with every byte escaped, and some to spare.
	maxTokenBytes = 7 * meta.MaxValueBytes
	// readBytes limits each read of the decoder. That keeps its unread buffer short, which is searched for each row's line
	// number.
	readBytes   = 4 << 10
	bufferBytes = 256 << 10
)

var errEndless = fmt.Errorf("a field is %w: it is far past the limit of a value, %d bytes (4 MiB)", meta.ErrTooLarge, meta.MaxValueBytes)

// source is a JSON decoder that knows its line, and whose memory is bounded.
type source struct {
	*jsontext.Decoder
	in io.Reader
	// read and newlines count what the decoder has been given.
	read, newlines int64
}

func newSource(in io.Reader) *source {
	// A byte order mark chooses the encoding, and is dropped.
	s := &source{in: transform.NewReader(bufio.NewReaderSize(in, bufferBytes), unicode.BOMOverride(transform.Nop))}
	s.Decoder = jsontext.NewDecoder(s, jsontext.AllowDuplicateNames(true)) // The parser finds repeated fields at less cost.
	return s
}

// Read feeds the decoder. It counts lines, and fails once a single token has grown past maxTokenBytes.
func (s *source) Read(p []byte) (int, error) {
	if s.read-s.InputOffset() > maxTokenBytes {
		return 0, errEndless
	}
	n, err := s.in.Read(p[:min(len(p), readBytes)])
	s.read += int64(n)
	s.newlines += newlinesIn(p[:n])
	return n, err
}

func newlinesIn(text []byte) int64 { return int64(bytes.Count(text, []byte("\n"))) }

// line returns the line of the last token.
func (s *source) line() int64 { return 1 + s.newlines - newlinesIn(s.UnreadBuffer()) }

// lineOf returns the line that an error of the decoder is about.
func (s *source) lineOf(err error) int64 {
	line, unread := s.line(), s.UnreadBuffer()
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		line += newlinesIn(unread[:min(max(syntax.ByteOffset-s.InputOffset(), 0), int64(len(unread)))])
	}
	return line
}

// explain puts the decoder's errors in a user's words.
func explain(err error) error {
	syntax, malformed := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case errors.Is(err, errEndless):
		return errEndless
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the input ends in the middle of an object, so it was cut short")
	case malformed:
		return fmt.Errorf("malformed JSON: %w", syntax.Err)
	default:
		return err
	}
}

// open consumes the bracket that must come next. If another token comes, the error has the text otherwise.
func (s *source) open(bracket jsontext.Kind, otherwise string) error {
	token, err := s.ReadToken()
	if err == nil && token.Kind() != bracket {
		return errors.New(otherwise)
	}
	return err
}

// more reports whether an object or a list has another item, and consumes the closing bracket if not. An error is left for
// the next read.
func (s *source) more() bool {
	if kind := s.PeekKind(); kind != '}' && kind != ']' {
		return true
	}
	_, err := s.ReadToken()
	return err != nil
}

// name reads the name of the next field. The bytes are valid until the next read.
func (s *source) name() ([]byte, error) {
	raw, err := s.ReadValue()
	if err != nil {
		return nil, err
	}
	return textOf(raw)
}

// textOf unquotes a JSON string. If the string has no escapes, the result shares its bytes.
func textOf(raw jsontext.Value) ([]byte, error) {
	if raw.Kind() != '"' {
		return nil, errors.New("it must be a string")
	}
	if bytes.IndexByte(raw, '\\') < 0 {
		return raw[1 : len(raw)-1], nil
	}
	return jsontext.AppendUnquote(make([]byte, 0, len(raw)), raw)
}
