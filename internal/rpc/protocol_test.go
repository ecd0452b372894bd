package rpc

import (
	"errors"
	"strings"
	"testing"
)

func TestTwoEndsAgreeIfTheyShareAVersion(t *testing.T) {
	speaker := func(name, stated string) Speaker {
		protocol, err := ParseProtocol(stated)
		if err != nil {
			t.Fatal(err)
		}
		return Speaker{name, protocol}
	}
	for _, test := range []struct{ a, b, refusal string }{
		{"1-1", "1-1", ""},
		{"1-1", "1-2", ""},
		{"1-2", "2-3", ""},
		{"2-2", "1-3", ""},
		{"1-1", "2-2", "a speaks version 1 and b version 2; upgrade a"},
		{"3-4", "1-2", "b speaks versions 1 to 2 and a versions 3 to 4; upgrade b"},
	} {
		a, b := speaker("a", test.a), speaker("b", test.b)
		for _, err := range []error{Agree(a, b), Agree(b, a)} {
			if errors.Is(err, ErrProtocol) != (test.refusal != "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
				t.Errorf("%s and %s give %v, want %q", test.a, test.b, err, test.refusal)
			}
		}
	}
	for _, stated := range []string{"1", "-", "2-1", "1-x", "1-1,1-1", "1-4294967296"} {
		if protocol, err := ParseProtocol(stated); err == nil {
			t.Errorf("%q was read as %v", stated, protocol)
		}
	}
}
