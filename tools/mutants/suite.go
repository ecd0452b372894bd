package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// stage is the arguments of one `go test`.
type stage string

// stagesFor lists the tests to try against a patch, the quickest and likeliest first. All are deterministic, so a catch
// is never luck.
func stagesFor(p patch) []stage {
	dir := path.Dir(p.edits[0].file)
	stages := []stage{stage("./" + dir)}
	if p.set == "etcd.txt" {
		stages = []stage{"./internal/test/sim -run ^Test(StoryEtcd|EtcdSeeds|LoneCallerSeeds)", stages[0]}
	}
	// Many rules of the packages under internal/node are tested through a whole Node.
	if strings.HasPrefix(dir, "internal/node/") {
		stages = append(stages, "./internal/node")
	}
	// The rules on the cluster's record are tested where leases and revokes use them.
	if dir == "internal/wire" {
		stages = append(stages, "./internal/cluster/config")
	}
	return append(stages,
		"./internal/test/sim -run ^TestStory",
		"./store ./shard ./internal/node ./router",
		"./internal/test/sim -run Seeds$",
	)
}

// suite runs tests in the current directory, which is the module's root.
type suite struct {
	// sound holds the stages that have passed without a patch.
	sound map[stage]bool
}

// hunt gives the first test that fails with a patch applied, and how long it took to get there, compiling included.
func (s suite) hunt(p patch, stages []stage, limit time.Duration) (test string, took time.Duration, err error) {
	scratch, err := os.MkdirTemp("", "mutant")
	if err != nil {
		return "", 0, err
	}
	defer os.RemoveAll(scratch)
	overlay, err := writeOverlay(p, scratch)
	if err != nil {
		return "", 0, err
	}
	for _, next := range stages {
		began := time.Now()
		test, err = next.run("-overlay="+overlay, "-count=1", "-timeout="+(limit-took).String())
		took += time.Since(began)
		switch {
		case took >= limit:
			return "", took, fmt.Errorf("not caught within %v", limit)
		case err != nil:
			return "", took, err
		case test != "":
			return test, took, s.checkSound(next)
		}
	}
	return "", took, errors.New("it survives every test")
}

// checkSound keeps a test that fails anyway from counting as a catch.
func (s suite) checkSound(st stage) error {
	if s.sound[st] {
		return nil
	}
	test, err := st.run()
	if test != "" {
		return fmt.Errorf("%s fails without the patch too", test)
	}
	s.sound[st] = err == nil
	return err
}

// writeOverlay makes the file that has the go command read the patched sources in place of the real ones.
func writeOverlay(p patch, scratch string) (string, error) {
	patched, err := p.apply(".")
	if err != nil {
		return "", err
	}
	replace := map[string]string{}
	for file, text := range patched {
		replace[file] = filepath.Join(scratch, strings.ReplaceAll(file, "/", "_"))
		if err := os.WriteFile(replace[file], []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	encoded, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err != nil {
		return "", err
	}
	overlay := filepath.Join(scratch, "overlay.json")
	return overlay, os.WriteFile(overlay, encoded, 0o600)
}

// run runs a stage with some more flags, and returns the first test that fails, if any does.
func (st stage) run(flags ...string) (failed string, err error) {
	args := slices.Concat([]string{"test", "-json", "-vet=off", "-failfast"}, flags, strings.Fields(string(st)))
	command := exec.Command("go", args...)
	command.Stderr = os.Stderr
	events, ended := command.Output()
	failed, err = firstFailure(bytes.NewReader(events))
	if failed == "" && err == nil && ended != nil {
		err = fmt.Errorf("go test %s names no failed test: %w", st, ended)
	}
	return failed, err
}

// firstFailure reads the events of `go test -json`. Code that does not compile is an error, and no failure.
func firstFailure(events io.Reader) (string, error) {
	var compiler strings.Builder
	for decoder := json.NewDecoder(events); decoder.More(); {
		var event struct{ Action, Package, Test, Output string }
		if err := decoder.Decode(&event); err != nil {
			return "", fmt.Errorf("reading the output of go test: %w", err)
		}
		switch {
		case event.Action == "build-output":
			compiler.WriteString(event.Output)
		case event.Action == "build-fail":
			return "", fmt.Errorf("it does not compile:\n%s", strings.TrimSpace(compiler.String()))
		case event.Action == "fail" && event.Test != "":
			return path.Base(event.Package) + "." + event.Test, nil
		}
	}
	return "", nil
}
