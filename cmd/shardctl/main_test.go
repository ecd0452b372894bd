package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
)

func TestEveryCommandHasAnExample(t *testing.T) {
	root := rootCommand(&app{out: newOutput(os.Stdout)})
	root.InitDefaultHelpCmd()
	for commands := []*cobra.Command{root}; len(commands) > 0; commands = append(commands[1:], commands[0].Commands()...) {
		if cmd := commands[0]; !strings.Contains(cmd.UsageString(), "Examples:\n"+cmd.Example) || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
	}
}

func TestNegativeNumbersAreArguments(t *testing.T) {
	for typed, want := range map[string]string{
		"add k 5":                        "add k 5",
		"add k -5":                       "add -- k -5",
		"add -5 3":                       "add -- -5 3",
		"--timeout 1s add k -5 --json":   "add --timeout 1s --json -- k -5",
		"add --json k -- -5":             "add --json k -- -5",
		"lock k --ttl -5s -- kill -9":    "lock k --ttl -5s -- kill -9",
		"put k -1.5 --if-revision=7":     "put --if-revision=7 -- k -1.5",
		"scan --from -9 --to -1 --count": "scan --from -9 --to -1 --count",
		"config set history -5s":         "config set -- history -5s",
		"nonsense -5":                    "nonsense -5",
	} {
		root := rootCommand(&app{out: newOutput(os.Stdout)})
		if got := strings.Join(protectNegativeNumbers(root, strings.Fields(typed)), " "); got != want {
			t.Errorf("%q became %q, want %q", typed, got, want)
		}
	}
}

func TestShownBytesStayText(t *testing.T) {
	for bytes, want := range map[string]string{
		"users/a b": "users/a b",
		"größe/鍵":   "größe/鍵",
		"":          `""`,
		"padded ":   `"padded "`,
		`"quoted"`:  `"\"quoted\""`,
		"\x1b[2J":   `"\x1b[2J"`,
		"\u009b2J":  `"\u009b2J"`,
		"a\u202eb":  `"a\u202eb"`,
		"a\tb\n":    `"a\tb\n"`,
		"\xff":      `"\xff"`,
	} {
		if got := asText.show(bytes); got != want {
			t.Errorf("%q shows as %s, want %s", bytes, got, want)
		}
	}
	if got, want := escapeControls("a\x1b[2J\r\nb"), `a\x1b[2J\r`+"\nb"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNoMessageSpeaksOfContexts(t *testing.T) {
	cancelled := fmt.Errorf(`get "\" context canceled": no answer [context canceled] (%w)`, context.Canceled)
	expect.Equal(t, "after Ctrl-C", forPeople(cancelled.Error()), `get "\" context canceled": no answer (interrupted)`)
	expect.Equal(t, "after a stall", forPeople(stallError{cancelled, time.Second}.Error()), `get "\" context canceled": no answer (no progress for 1s, the --timeout)`)
	expect.Equal(t, "after --timeout", forPeople("no answer (context deadline exceeded)"), "no answer (timed out)")
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	utf16 := func(order unicode.Endianness) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String("a b\r\nü\r\n")
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	for name, content := range map[string]string{
		"plain":           "a b\nü\n",
		"no last newline": "a b\nü",
		"CRLF":            "a b\r\nü\r\n",
		"byte order mark": "\ufeffa b\nü\n",
		"blank lines":     "\na b\n \t\r\n\nü\n\n",
		"UTF-16LE":        utf16(unicode.LittleEndian),
		"UTF-16BE":        utf16(unicode.BigEndian),
	} {
		if keys, err := readKeys(asText, name, strings.NewReader(content)); err != nil || !slices.Equal(keys, []string{"a b", "ü"}) {
			t.Errorf("%s: got %q, %v", name, keys, err)
		}
	}
}

func TestABadKeyFileNamesTheLine(t *testing.T) {
	for name, line := range map[string]string{
		"UTF-16 with no mark": "a\x00b\x00",
		"CR line ends":        "a\rb\r",
		"long key":            strings.Repeat("k", 4097),
		"one endless line":    strings.Repeat("k", 1<<20),
	} {
		if _, err := readKeys(asText, "keys", strings.NewReader("fine\n\n"+line)); err == nil || !strings.Contains(err.Error(), "keys, line 3") {
			t.Errorf("%s: got %v, want an error about line 3", name, err)
		}
	}
}

func TestExitCodes(t *testing.T) {
	for err, want := range map[error]exitCode{
		client.ErrNotFound:        1,
		client.ErrConditionFailed: 1,
		client.ErrTooLarge:        2,
		client.ErrInvalid:         2,
		client.ErrUnavailable:     3,
		client.ErrPermission:      3,
		client.ErrUnknownOutcome:  4,
	} {
		if got, _ := errors.AsType[failure](classify(fmt.Errorf("put: %w", err))); got.code != want {
			t.Errorf("%v is exit %d, want %d", err, got.code, want)
		}
	}
}

func TestAChangeWhoseResultCannotBePrintedIsNotCalledUnchanged(t *testing.T) {
	closed, err := os.Create(filepath.Join(t.TempDir(), "out"))
	err = errors.Join(err, closed.Close())
	if err != nil {
		t.Fatal(err)
	}
	a := &app{out: newOutput(closed)}
	err = a.changing(func([]string) error { return a.out.result(nil, "ok") })(nil, nil)
	if got, _ := errors.AsType[failure](err); got.code != exitMaybeChanged {
		t.Errorf("got %v with exit %d, want exit 4", err, got.code)
	}
}

func TestAnAddressNamesItsPresentNode(t *testing.T) {
	nodes := []client.Node{{ID: 1, Address: "db1:7400", State: client.NodeRetired}, {ID: 2, Address: "db1:7400", State: client.NodeLive}}
	for arg, want := range map[string]client.NodeID{"db1:7400": 2, "db1": 2, "n1": 1} {
		if got, err := findNode(t.Context(), nodes, arg); got != want {
			t.Errorf("%s names %v, %v; want %v", arg, got, err, want)
		}
	}
}
