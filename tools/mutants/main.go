// Command mutants shows that the tests can fail. It removes one safety rule at a time, with the patches in ./patches,
// and wants some test to notice each. The tree is never changed. Run it from the module's root, as `make mutants` does.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"
)

func main() {
	only := flag.String("only", "", "try only the patches whose name, set or first file matches this `regexp`")
	tests := flag.String("tests", "", "the `arguments` of one go test, to run in place of the usual ones")
	limit := flag.Duration("limit", 2*time.Minute, "how long the tests have to catch each patch")
	part := share{number: 1, of: 1}
	flag.Var(&part, "share", "try only share `I/N` of the patches, every Nth from the Ith on, so that N runs can go side by side")
	flag.Parse()
	if err := run(*only, part, stage(*tests), *limit); err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

func run(only string, part share, tests stage, limit time.Duration) error {
	patches, err := choosePatches(only)
	if err != nil {
		return err
	}
	patches = part.pick(patches)
	s, missed := suite{sound: map[stage]bool{}}, 0
	for _, p := range patches {
		stages := stagesFor(p)
		if tests != "" {
			stages = []stage{tests}
		}
		test, took, err := s.hunt(p, stages, limit)
		if err != nil {
			missed++
			fmt.Printf("FAIL   %5.1fs  %s: %v\n", took.Seconds(), p.name, err)
		} else {
			fmt.Printf("caught %5.1fs  %s: %s\n", took.Seconds(), p.name, test)
		}
	}
	if missed > 0 {
		return fmt.Errorf("%d of %d were not caught", missed, len(patches))
	}
	fmt.Printf("all %d were caught\n", len(patches))
	return nil
}

// choosePatches finds any that is out of date before the first is tried.
func choosePatches(only string) ([]patch, error) {
	wanted, err := regexp.Compile(only)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	patches, err := loadPatches()
	if err != nil {
		return nil, err
	}
	for _, p := range patches {
		if _, err := p.apply("."); err != nil {
			return nil, err
		}
	}
	patches = slices.DeleteFunc(patches, func(p patch) bool {
		return !slices.ContainsFunc([]string{p.name, p.set, p.edits[0].file}, wanted.MatchString)
	})
	if len(patches) == 0 {
		return nil, fmt.Errorf("no patch matches %q", only)
	}
	return patches, nil
}

// share is one of several disjoint parts of the patches. It is a flag, written as 1/2.
type share struct{ number, of int }

func (s *share) String() string { return fmt.Sprintf("%d/%d", s.number, s.of) }

func (s *share) Set(text string) error {
	if _, err := fmt.Sscanf(text, "%d/%d\n", &s.number, &s.of); err != nil || s.number < 1 || s.number > s.of {
		return errors.New("write it as I/N with I from 1 to N, such as 1/2")
	}
	return nil
}

// pick deals the patches out in turn, so that each share gets about as many slow ones as any other.
func (s *share) pick(patches []patch) (picked []patch) {
	for i := s.number - 1; i < len(patches); i += s.of {
		picked = append(picked, patches[i])
	}
	return picked
}
