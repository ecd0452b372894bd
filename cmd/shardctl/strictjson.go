package main

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/shardd/shardd/internal/meta"
)

// strictJSON reads a document token by token. It refuses what json.Unmarshal lets pass, and what would change a write
// unnoticed: a field that is repeated, null or in the wrong case, and text that is not Unicode.
type strictJSON struct {
	input   []byte
	decoder *jsontext.Decoder
}

func newStrictJSON(input []byte) *strictJSON {
	// A repeated name is left to object, which can say where it is.
	return &strictJSON{input: input, decoder: jsontext.NewDecoder(bytes.NewReader(input), jsontext.AllowDuplicateNames(true))}
}

// place is where a value is in the document, such as then[2].value. The whole document's is empty.
type place string

func (p place) field(name string) place {
	if meta.Legible(name) != name || len(name) > 40 {
		name = fmt.Sprintf("%.40q", name)
	}
	return place(strings.TrimPrefix(string(p)+"."+name, "."))
}

func (p place) errorf(format string, args ...any) error {
	if p == "" {
		p = "standard input"
	}
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}

// object calls read for each field, which must be one of the known, and come once.
func (s *strictJSON) object(at place, known []string, read func(name string, at place) error) error {
	if _, err := s.token(at, '{'); err != nil {
		return err
	}
	for seen := []string(nil); s.decoder.PeekKind() != '}'; {
		name, err := s.text(at)
		switch {
		case err != nil:
			return err
		case !slices.Contains(known, name):
			return at.field(name).errorf("there is no such field; there are %s", english.WordSeries(known, "and"))
		case slices.Contains(seen, name):
			return at.field(name).errorf("the field is given twice")
		}
		seen = append(seen, name)
		if err := read(name, at.field(name)); err != nil {
			return err
		}
	}
	_, err := s.token(at, '}')
	return err
}

// list calls read for each item.
func (s *strictJSON) list(at place, read func(at place) error) error {
	if _, err := s.token(at, '['); err != nil {
		return err
	}
	for i := 0; s.decoder.PeekKind() != ']'; i++ {
		if err := read(at + place("["+strconv.Itoa(i)+"]")); err != nil {
			return err
		}
	}
	_, err := s.token(at, ']')
	return err
}

func (s *strictJSON) text(at place) (string, error) { return s.token(at, '"') }

func (s *strictJSON) integer(at place) (int64, error) {
	number, err := s.token(at, '0')
	if err != nil {
		return 0, err
	}
	n, err := strconv.ParseInt(number, 10, 64)
	if err != nil {
		return 0, at.errorf("it must be a whole number that fits in 64 bits, not %.40s", number)
	}
	return n, nil
}

// end refuses anything but blank space after the document.
func (s *strictJSON) end() error {
	if rest := bytes.TrimSpace(s.input[s.decoder.InputOffset():]); len(rest) > 0 {
		return place("").errorf("%.20q follows the JSON object; give only one", rest)
	}
	return nil
}

var kindNames = map[jsontext.Kind]string{'{': "an object", '[': "a list", '"': "a string", '0': "a number", 't': "true", 'f': "false", 'n': "null"}

// token gives the text of the next one, which must be of a kind.
func (s *strictJSON) token(at place, want jsontext.Kind) (string, error) {
	token, err := s.decoder.ReadToken()
	line := func(offset int64) int {
		return 1 + bytes.Count(s.input[:min(offset, int64(len(s.input)))], []byte("\n"))
	}
	switch syntax, malformed := errors.AsType[*jsontext.SyntacticError](err); {
	case malformed && want == '"' && !utf8.Valid(s.input):
		return "", at.errorf("malformed JSON on line %d: %w; bytes that are not UTF-8 go in a _base64 field", line(syntax.ByteOffset), syntax.Err)
	case malformed:
		return "", at.errorf("malformed JSON on line %d: %w", line(syntax.ByteOffset), syntax.Err)
	case err != nil:
		return "", at.errorf("malformed JSON: %w", err)
	case token.Kind() != want:
		return "", at.errorf("it must be %s, not %s", kindNames[want], kindNames[token.Kind()])
	}
	return token.String(), nil
}
