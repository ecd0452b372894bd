package meta

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Legible writes bytes so that they stay text, on a terminal or a page, and in one column of one line.
// Whatever could be misread is quoted, with Go's escapes.
func Legible(s string) string {
	if s == "" || s[0] == '"' || s[0] == ' ' || s[len(s)-1] == ' ' ||
		!utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
}
