package main

import (
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

//go:embed patches
var patchFiles embed.FS

// patch removes one safety rule. It is written like this, and spacing within the old text does not matter:
//
//	# what the patched code does wrong
//	@ path/of/the/file.go
//	- old text, which must occur once
//	+ new text, if any
//
// Each further line with @ begins another edit of the same patch.
type patch struct {
	// set is the file that it is written in.
	name, set string
	edits     []edit
}

type edit struct {
	file     string
	old, new []string
}

func loadPatches() (all []patch, err error) {
	names, err := fs.Glob(patchFiles, "patches/*")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		text, err := patchFiles.ReadFile(name)
		if err != nil {
			return nil, err
		}
		patches, err := parsePatches(string(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		for _, p := range patches {
			p.set = path.Base(name)
			all = append(all, p)
		}
	}
	return all, nil
}

func parsePatches(text string) (patches []patch, err error) {
	var open *edit
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		switch mark, rest := line[0], strings.TrimSpace(line[1:]); {
		case mark == '#':
			patches = append(patches, patch{name: rest})
			open = nil
		case mark == '@' && len(patches) > 0:
			p := &patches[len(patches)-1]
			p.edits = append(p.edits, edit{file: rest})
			open = &p.edits[len(p.edits)-1]
		case mark == '-' && open != nil:
			open.old = append(open.old, rest)
		case mark == '+' && open != nil:
			open.new = append(open.new, rest)
		default:
			return nil, fmt.Errorf("line %d: a patch has a name (#), then a file (@), then old text (-) and new text (+), not %q", i+1, line)
		}
	}
	return patches, nil
}

// apply gives the patched text of each file that changes, and leaves the tree as it is.
func (p patch) apply(root string) (map[string]string, error) {
	if len(p.edits) == 0 {
		return nil, fmt.Errorf("the patch %q names no file", p.name)
	}
	patched := map[string]string{}
	for _, e := range p.edits {
		text, edited := patched[e.file]
		if !edited {
			original, err := os.ReadFile(filepath.Join(root, e.file))
			if err != nil {
				return nil, err
			}
			text = string(original)
		}
		old := strings.Join(e.old, " ")
		pattern := regexp.MustCompile(strings.Join(strings.Fields(regexp.QuoteMeta(old)), `\s+`))
		if found := len(pattern.FindAllStringIndex(text, -1)); found != 1 {
			return nil, fmt.Errorf("%s has %q %d times, not once; bring the patch %q in tools/mutants/patches up to date", e.file, old, found, p.name)
		}
		patched[e.file] = pattern.ReplaceAllLiteralString(text, strings.Join(e.new, "\n"))
	}
	return patched, nil
}
