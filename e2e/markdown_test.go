package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
)

// checkout is the repository's root, from this package's folder.
const checkout = ".."

// page is a Markdown file, taken apart.
type page struct {
	// name is its path in the repository.
	name string
	// prose is all but the code blocks.
	prose    string
	headings []string
	blocks   []block
}

// block is a fenced code block.
type block struct {
	page, heading  string
	line           int
	language, text string
}

func (b block) String() string { return fmt.Sprintf("%s:%d", b.page, b.line) }

// manual reads all the pages that are written for users and contributors.
func manual(t *testing.T) (pages []page) {
	t.Helper()
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*.md"} {
		paths, err := filepath.Glob(filepath.Join(checkout, pattern))
		expect.NoError(t, err)
		for _, path := range paths {
			pages = append(pages, readPage(t, strings.TrimPrefix(path, checkout+"/")))
		}
	}
	return pages
}

var (
	fenceLine   = regexp.MustCompile("^( *)```(.*)")
	headingLine = regexp.MustCompile(`^#+ (.*)`)
)

func readPage(t *testing.T, name string) page {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(checkout, name))
	expect.NoError(t, err)
	p := page{name: name}
	var open *block
	var heading, indent string
	for i, line := range strings.SplitAfter(string(text), "\n") {
		switch fence := fenceLine.FindStringSubmatch(line); {
		case fence != nil && open == nil:
			open, indent = &block{page: name, heading: heading, line: i + 2, language: fence[2]}, fence[1]
		case fence != nil:
			p.blocks, open = append(p.blocks, *open), nil
		case open != nil:
			open.text += strings.TrimPrefix(line, indent)
		default:
			p.prose += line
			if match := headingLine.FindStringSubmatch(line); match != nil {
				heading = match[1]
				p.headings = append(p.headings, heading)
			}
		}
	}
	if open != nil {
		t.Fatalf("%v: the code block has no end", open)
	}
	return p
}

// submatches is the first group of each match.
func submatches(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}
