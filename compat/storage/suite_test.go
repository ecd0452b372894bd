package storage

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/compat/internal/rig"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// shownLines is how much of a failed test's output is shown.
const shownLines = 40

var (
	theirs  = flag.String("theirs", "", "run only those of Kubernetes' tests that match, as go test -run does")
	leftOut = flag.String("not-theirs", "", "leave out those of Kubernetes' tests that match, as go test -skip does")
)

// result is what became of one of Kubernetes' tests, or with no name, of a package.
type result struct {
	// action is empty if it never ended.
	action string
	output []string
}

// runSuite runs the tests of some packages, with more settings in their environment. Each must pass unless it is excused.
func runSuite(t *testing.T, packages string, settings ...string) {
	// Kubernetes is compiled without optimization and debugging data, which take longer than they save here.
	cmd := exec.CommandContext(t.Context(), "go", "test", "-json", "-count=1", "-trimpath", "-vet=off", "-timeout=1h", "-p=2",
		"-gcflags=k8s.io/...=-N -l -dwarf=false", "-run", *theirs, "-skip", *leftOut, packages)
	var complaints bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stderr = "../kubernetes", append(processes.Environ(), settings...), &complaints
	events, err := cmd.Output()
	results := readResults(t, events)

	counts := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(results)) {
		r := results[name]
		reason, isExcused := excused[name]
		switch {
		case r.action == "pass" && isExcused && !rig.OnEtcd():
			t.Errorf("%s passes, and is excused because %s", name, reason)
		case r.action == "fail" && isExcused:
			counts["excused"]++
		case r.action == "pass" || r.action == "skip":
			if !strings.HasPrefix(name, "k8s.io/") {
				counts[r.action]++
			}
		case r.action == "fail" && failedWithin(results, name):
		default:
			t.Errorf("%s did not pass:\n%s", name, strings.Join(r.output[max(0, len(r.output)-shownLines):], ""))
		}
	}
	if counts["pass"] == 0 || err != nil && counts["excused"] == 0 {
		t.Errorf("go test: %v\n%s", err, &complaints)
	}
	t.Logf("of Kubernetes' tests and subtests, %d passed, %d were excused and %d skipped themselves", counts["pass"], counts["excused"], counts["skip"])
}

// readResults names each test as go test does, and each package by its path.
func readResults(t *testing.T, events []byte) map[string]*result {
	results := map[string]*result{}
	for decoder := json.NewDecoder(bytes.NewReader(events)); decoder.More(); {
		var event struct{ Action, Package, ImportPath, Test, Output string }
		expect.NoError(t, decoder.Decode(&event))
		name := cmp.Or(event.Test, event.Package, event.ImportPath)
		if results[name] == nil {
			results[name] = &result{}
		}
		switch r := results[name]; event.Action {
		case "pass", "fail", "skip":
			r.action = event.Action
		default:
			r.output = append(r.output, event.Output)
		}
	}
	return results
}

// failedWithin reports whether a test's or a package's failure is accounted for by one of its parts.
func failedWithin(results map[string]*result, name string) bool {
	isPackage := strings.HasPrefix(name, "k8s.io/")
	// A panic ends the package, so the tests after it were not run.
	if slices.ContainsFunc(results[name].output, func(line string) bool { return strings.HasPrefix(line, "panic: ") }) {
		return false
	}
	for other, r := range results {
		if r.action == "fail" && (strings.HasPrefix(other, name+"/") || isPackage && strings.HasPrefix(other, "Test")) {
			return true
		}
	}
	return false
}
