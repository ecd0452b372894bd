package meta

import (
	"strings"
	"testing"
)

func TestABoundPastEveryKeyIsWordedAsNoBound(t *testing.T) {
	past := strings.Repeat("\xff", MaxKeyBytes+1)
	for keys, want := range map[Range]string{
		{End: past}:             "all keys",
		{Start: "m", End: past}: `the keys from "m" on`,
		{Start: "a", End: "m"}:  `the keys from "a" to "m"`,
	} {
		if got := keys.Words(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
