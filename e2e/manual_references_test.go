package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
)

var (
	linkTarget  = regexp.MustCompile(`\]\(([^)]+)\)`)
	notInAnchor = regexp.MustCompile(`[^a-z0-9 _-]`)
	shippedList = regexp.MustCompile(`(?m)^SHIPPED = (.*)`)
)

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	pages := manual(t)
	shipped := strings.Fields(submatches(shippedList, readMakefile(t))[0])
	linked := map[string]bool{}
	for _, p := range pages {
		for _, link := range submatches(linkTarget, p.prose) {
			if strings.HasPrefix(link, "https://") {
				continue
			}
			path, anchor, _ := strings.Cut(link, "#")
			target := p.name
			if path != "" {
				target = filepath.Join(filepath.Dir(p.name), path)
			}
			linked[target] = linked[target] || p.name == "README.md"
			if _, err := os.Stat(filepath.Join(checkout, target)); err != nil {
				t.Errorf("%s links to %s: %v", p.name, link, err)
			} else if anchor != "" && !slices.Contains(anchors(readPage(t, target)), anchor) {
				t.Errorf("%s links to %s, but there is no such heading", p.name, link)
			}
			if !slices.ContainsFunc(shipped, func(path string) bool { return strings.HasPrefix(target+"/", path+"/") }) {
				t.Errorf("%s links to %s, which make dist leaves out", p.name, link)
			}
		}
	}
	for _, p := range pages {
		if filepath.Dir(p.name) == "docs" && !linked[p.name] {
			t.Errorf("README.md does not link to %s", p.name)
		}
	}
}

func readMakefile(t *testing.T) string {
	text, err := os.ReadFile(filepath.Join(checkout, "Makefile"))
	expect.NoError(t, err)
	return string(text)
}

// anchors names the headings as GitHub does.
func anchors(p page) (names []string) {
	for _, heading := range p.headings {
		names = append(names, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return names
}

var (
	quotedCommand = regexp.MustCompile("`(shard(?:d|ctl) [a-z][^`]*)`")
	commandWords  = regexp.MustCompile(`^\w+ (?:certs |config )?[a-z]+`)
	flagName      = regexp.MustCompile(`--[a-z-]+`)
	makeTarget    = regexp.MustCompile("(?m)(?:^|`)make ([a-z-]+)")
)

// Commands within sentences have placeholders, so they cannot be run. Their names and flags can be checked.
func TestTheCommandsThatTheManualNamesExist(t *testing.T) {
	t.Parallel()
	makefile := readMakefile(t)
	helps := map[string]string{}
	for _, p := range manual(t) {
		for _, quoted := range submatches(quotedCommand, p.prose) {
			if strings.HasPrefix(quoted, "shardd data,") { // the line in shardd.format
				continue
			}
			command := commandWords.FindString(quoted)
			if helps[command] == "" {
				words := append(strings.Fields(command), "--help")
				helps[command] = execute(t, exec.CommandContext(t.Context(), program(t, words[0]), words[1:]...)).Stdout
			}
			for _, name := range append(flagName.FindAllString(quoted, -1), "Usage:\n  "+command) {
				if !strings.Contains(helps[command], name+" ") {
					t.Errorf("%s names `%s`, but the help lacks %q", p.name, quoted, name)
				}
			}
		}
		targets := submatches(makeTarget, p.prose)
		for _, b := range p.blocks {
			targets = append(targets, submatches(makeTarget, b.text)...)
		}
		for _, target := range targets {
			if !strings.Contains(makefile, "\n"+target+":") {
				t.Errorf("%s names make %s, which is no target", p.name, target)
			}
		}
	}
}
