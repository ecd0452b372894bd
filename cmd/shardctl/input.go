package main

import (
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/shardd/shardd/internal/meta"
)

// notation is how people type and read keys and values.
type notation bool

const (
	asText notation = false
	asHex  notation = true
)

// parse turns what was typed into bytes. An error refers to the input as what.
func (n notation) parse(what, typed string) (string, error) {
	if n == asText {
		return typed, nil
	}
	decoded, err := hex.DecodeString(strings.Join(strings.Fields(typed), ""))
	if err != nil {
		return "", badInput("%s is not hexadecimal: with --hex, write each byte as two digits, such as 00ff", what)
	}
	return string(decoded), nil
}

// parseKey parses a key, and refuses one of a size that cannot be stored, before any node is asked.
func (n notation) parseKey(typed string) (string, error) {
	key, err := n.parse("the key", typed)
	if err != nil {
		return "", err
	}
	return key, withCode(exitBadInput, meta.CheckKey(len(key)))
}

// parseValue parses a value, and refuses one that is too large.
func (n notation) parseValue(typed string) ([]byte, error) {
	value, err := n.parse("the value", typed)
	if err != nil {
		return nil, err
	}
	return []byte(value), withCode(exitBadInput, meta.CheckValue(len(value)))
}

// show writes bytes so that they stay text on a terminal and in one column of one line.
func (n notation) show(bytes string) string {
	if n == asHex && bytes != "" {
		return hex.EncodeToString([]byte(bytes))
	}
	return meta.Legible(bytes)
}

// showName is show for a table that also has remarks in brackets, which no name may pass for.
func (n notation) showName(name string) string {
	switch {
	case name == "":
		return "(none)"
	case n == asText && name[0] == '(':
		return strconv.Quote(name)
	}
	return n.show(name)
}

// maxValueInput is how much put reads of standard input. It is well past the limit of a value, so that the error can name
// the size of one that is somewhat too large, and it still ends an endless input.
const maxValueInput = 16 * meta.MaxValueBytes

// readInput reads standard input to its end, or to one byte past a limit.
func (a *app) readInput(what string, limit int64) ([]byte, error) {
	if isTerminal(a.in) {
		fmt.Fprintf(os.Stderr, "Type %s, and end it with Ctrl-D.\n", what)
	}
	input, err := io.ReadAll(io.LimitReader(a.in, limit+1))
	if err != nil {
		return nil, badInput("cannot read %s: %w", what, err)
	}
	return input, nil
}

// readValue takes the argument if there is one, and otherwise standard input.
func (a *app) readValue(args []string) ([]byte, error) {
	if len(args) > 0 {
		return a.out.parseValue(args[0])
	}
	input, err := a.readInput("the value", maxValueInput)
	if err != nil {
		return nil, err
	}
	if len(input) > maxValueInput {
		return nil, badInput("value is too large: over %d bytes, and the limit is %d (4 MiB); store it in parts",
			maxValueInput, meta.MaxValueBytes)
	}
	return a.out.parseValue(string(input))
}

// decoded converts text to UTF-8 from the encoding that its byte order mark names, if it has one, and drops the mark.
func decoded(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
