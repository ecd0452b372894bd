package main

import (
	"encoding/hex"
	"strings"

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
