package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/shardd/shardd/internal/meta"
)

// strictJSON reads a document token by token. It refuses what json.Unmarshal lets pass, and what would change a write
// unnoticed: a field that is repeated, null or in the wrong case, and text that is not Unicode.
type strictJSON struct {
	input   []byte
	decoder *json.Decoder
}

func newStrictJSON(input []byte) *strictJSON {
	decoder := json.NewDecoder(bytes.NewReader(input))
	decoder.UseNumber()
	return &strictJSON{input: input, decoder: decoder}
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
	if err := s.open(at, '{'); err != nil {
		return err
	}
	for seen := []string(nil); s.decoder.More(); {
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
	_, err := s.token(at)
	return err
}

// list calls read for each item.
func (s *strictJSON) list(at place, read func(at place) error) error {
	if err := s.open(at, '['); err != nil {
		return err
	}
	for i := 0; s.decoder.More(); i++ {
		if err := read(at + place("["+strconv.Itoa(i)+"]")); err != nil {
			return err
		}
	}
	_, err := s.token(at)
	return err
}

func (s *strictJSON) open(at place, bracket json.Delim) error {
	token, err := s.token(at)
	if err == nil && token != bracket {
		return at.errorf("it must be %s, not %s", kindOf(bracket), kindOf(token))
	}
	return err
}

func (s *strictJSON) text(at place) (string, error) {
	start := s.decoder.InputOffset()
	token, err := s.token(at)
	text, ok := token.(string)
	switch {
	case err != nil:
		return "", err
	case !ok:
		return "", at.errorf("it must be a string, not %s", kindOf(token))
	case mended(text, s.input[start:s.decoder.InputOffset()]):
		return "", at.errorf("the text is not valid UTF-8; give other bytes in a _base64 field")
	}
	return text, nil
}

var escapedReplacement = regexp.MustCompile(`\\u(?i:fffd)`)

// mended reports whether the decoder put U+FFFD in the place of a stray byte, or of half a surrogate pair.
func mended(text string, source []byte) bool {
	const replacement = "\ufffd"
	found := strings.Count(text, replacement)
	if found == 0 {
		return false
	}
	source = bytes.ReplaceAll(source, []byte(`\\`), []byte(" "))
	return found > bytes.Count(source, []byte(replacement))+len(escapedReplacement.FindAllIndex(source, found))
}

func (s *strictJSON) integer(at place) (int64, error) {
	token, err := s.token(at)
	if err != nil {
		return 0, err
	}
	number, ok := token.(json.Number)
	if !ok {
		return 0, at.errorf("it must be a number, not %s", kindOf(token))
	}
	n, err := number.Int64()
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

func (s *strictJSON) token(at place) (json.Token, error) {
	token, err := s.decoder.Token()
	if err == nil {
		return token, nil
	}
	// The decoder's own offsets leave out what it read as tokens.
	syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(s.input, new(json.RawMessage)))
	if !ok {
		return nil, at.errorf("malformed JSON: %w", err)
	}
	line := 1 + bytes.Count(s.input[:max(syntax.Offset-1, 0)], []byte("\n"))
	return nil, at.errorf("malformed JSON on line %d: %w", line, syntax)
}

func kindOf(token json.Token) string {
	switch token := token.(type) {
	case json.Delim:
		if token == '{' {
			return "an object"
		}
		return "a list"
	case string:
		return "a string"
	case json.Number:
		return "a number"
	case bool:
		return strconv.FormatBool(token)
	default:
		return "null"
	}
}
