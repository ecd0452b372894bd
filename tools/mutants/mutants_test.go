package main

import (
	"go/parser"
	"go/token"
	"os"
	"strings"
	"testing"
	"time"
)

func TestEveryPatchStillApplies(t *testing.T) {
	patches, err := loadPatches()
	if err != nil || len(patches) == 0 {
		t.Fatalf("loaded %d patches, error %v", len(patches), err)
	}
	for _, p := range patches {
		patched, err := p.apply("../..")
		if err != nil {
			t.Error(err)
		}
		for file, text := range patched {
			if _, err := parser.ParseFile(token.NewFileSet(), file, text, parser.SkipObjectResolution); err != nil {
				t.Errorf("%s: %v", p.name, err)
			}
		}
	}
}

func TestAMalformedPatchIsRefusedByLine(t *testing.T) {
	for _, text := range []string{"\n@ a.go", "# name\n- old", "# name\nstray"} {
		if _, err := parsePatches(text); err == nil || !strings.HasPrefix(err.Error(), "line 2:") {
			t.Errorf("%q gives error %v", text, err)
		}
	}
}

func TestOnlyATestThatThePatchBreaksIsACatch(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"go.mod": "module toy\n",
		"toy.go": "package toy\n\nconst checked,\tunchecked = 1, 2\n",
		"a_test.go": `package toy
			import "testing"
			func TestChecked(t *testing.T) { if checked != 1 { t.Fail() } }
			func TestBroken(t *testing.T) { t.Fail() }`,
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct{ edit, run, test, err string }{
		{edit: "- checked, unchecked = 1,\r\n+ checked, unchecked = 0,", run: "Checked", test: "toy.TestChecked"},
		{edit: "- 2\n+ 3", run: "Checked", err: "survives"},
		{edit: "- 2\n+ 3", run: "Broken", err: "fails without the patch too"},
		{edit: "- 2\n+ missing", run: "Checked", err: "does not compile"},
		{edit: "- 4", run: "Checked", err: "0 times"},
		{edit: "- checked", run: "Checked", err: "2 times"},
	} {
		patches, err := parsePatches("\ufeff# toy\r\n\r\n@ toy.go\r\n" + c.edit)
		if err != nil {
			t.Fatal(err)
		}
		test, _, err := suite{sound: map[stage]bool{}}.hunt(patches[0], []stage{stage(". -run " + c.run)}, time.Hour)
		if c.err == "" && (err != nil || test != c.test) || c.err != "" && (err == nil || !strings.Contains(err.Error(), c.err)) {
			t.Errorf("%+v gives test %q, error %v", c, test, err)
		}
	}
}

func TestSharesHoldEachPatchOnce(t *testing.T) {
	patches := []patch{{name: "a"}, {name: "b"}, {name: "c"}}
	for text, want := range map[string]string{"1/1": "abc", "1/2": "ac", "2/2": "b", "0/2": "", "3/2": "", "1": "", "1/2x": ""} {
		var part share
		var names []string
		if part.Set(text) == nil {
			for _, p := range part.pick(patches) {
				names = append(names, p.name)
			}
		}
		if got := strings.Join(names, ""); got != want {
			t.Errorf("share %s is %q, want %q", text, got, want)
		}
	}
}
