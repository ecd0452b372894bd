// Command mutants shows that the tests can fail. It removes one safety rule at a time, with the patches in ./patches,
// and wants some test to notice each. The tree is never changed. Run it from the module's root, as `make mutants` does.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"
)

func main() {
	only := flag.String("only", "", "try only the patches whose name or first file matches this `regexp`")
	tests := flag.String("tests", "", "the `arguments` of one go test, to run in place of the usual ones")
	limit := flag.Duration("limit", 2*time.Minute, "how long the tests have to catch each patch")
	flag.Parse()
	if err := run(*only, stage(*tests), *limit); err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

func run(only string, tests stage, limit time.Duration) error {
	patches, err := choosePatches(only)
	if err != nil {
		return err
	}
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
	patches = slices.DeleteFunc(patches, func(p patch) bool { return !wanted.MatchString(p.name) && !wanted.MatchString(p.edits[0].file) })
	if len(patches) == 0 {
		return nil, fmt.Errorf("no patch matches %q", only)
	}
	return patches, nil
}
