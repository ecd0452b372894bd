package main

import (
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzNotation checks that any bytes are shown as printable text, which names them and no others.
func FuzzNotation(f *testing.F) {
	for _, bytes := range []string{"", "key", " key", `"key"`, "a\tb\n", "\x1b[2J", "\xff\x00", "00 ff", "\u202eabc"} {
		f.Add(bytes)
	}
	f.Fuzz(func(t *testing.T, bytes string) {
		shown := asText.show(bytes)
		if !utf8.ValidString(shown) || strings.ContainsFunc(shown, unprintable) {
			t.Fatalf("%q is shown as %q", bytes, shown)
		}
		if shown[0] == '"' {
			shown, _ = strconv.Unquote(shown)
		}
		if shown != bytes {
			t.Fatalf("%q is shown as if it were %q", bytes, shown)
		}
		if back, err := asHex.parse("it", asHex.show(bytes)); bytes != "" && back != bytes {
			t.Fatalf("%q comes back from hexadecimal as %q, %v", bytes, back, err)
		}
		if parsed, err := asHex.parse("it", bytes); err == nil && 2*len(parsed) > len(bytes) {
			t.Fatalf("%q is read as %q", bytes, parsed)
		}
		if escaped := escapeControls(bytes); strings.ContainsFunc(escaped, func(r rune) bool { return unprintable(r) && r != '\n' && r != '\t' }) {
			t.Fatalf("%q is escaped as %q", bytes, escaped)
		}
	})
}
