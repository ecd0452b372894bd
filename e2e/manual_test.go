package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

const productionGuide = "docs/production.md"

// exempt is the whole list of the blocks that are not run against shardd dev.
func exempt(b block) bool {
	begins := func(prefix string) bool { return strings.HasPrefix(b.text, prefix) }
	return b.page == productionGuide || // make test-production and make test-kubernetes follow it
		b.language == "text" || // a diagram, or what a disaster looks like
		b.language == "yaml" || // Prometheus's configuration
		begins("kube-apiserver ") || // it does not end; make test-control-plane runs it so
		begins("make ") || // it would start these tests again, or take minutes; its targets are checked
		begins("go test ./internal/test/") || // those packages' own tests
		begins("go run ./examples/") // each has a test that runs its main
}

var otherPrograms = regexp.MustCompile(`(?m)^(grpcurl|curl|openssl|etcdctl|python3) `)

// needsOtherPrograms picks the blocks that are left to make test-manual.
func needsOtherPrograms(b block) bool {
	return b.language == "python" || otherPrograms.MatchString(b.text)
}

// usesEtcdAPI picks the blocks that are for shardd dev --etcd.
func usesEtcdAPI(b block) bool { return strings.HasPrefix(b.text, "etcdctl --endpoints ") }

func TestTheManualsExamplesWork(t *testing.T) {
	t.Parallel()
	followManual(t, func(b block) bool { return exempt(b) || needsOtherPrograms(b) })
}

// followManual runs each page's blocks in order, in a terminal and a directory of the page's own, against one shardd dev.
func followManual(t *testing.T, leaveOut func(block) bool, env ...string) {
	ports := reservePorts(t)
	etcdPorts := sync.OnceValue(func() *processes.Ports {
		ports := reservePorts(t)
		startDev(t, ports, "--etcd")
		return ports
	})
	pages := manual(t)
	var goBlocks []block
	for i := range pages {
		pages[i].blocks = slices.DeleteFunc(pages[i].blocks, leaveOut)
		for j := range pages[i].blocks {
			b := &pages[i].blocks[j]
			if usesEtcdAPI(*b) {
				// The variable names the real etcd that other blocks copy from, and etcdctl refuses it beside the flag.
				b.text = onPorts(strings.ReplaceAll(b.text, "etcdctl ", "env -u ETCDCTL_ENDPOINTS etcdctl "), etcdPorts())
			} else {
				b.text = onPorts(b.text, ports)
			}
			if b.language == "go" {
				goBlocks = append(goBlocks, *b)
			}
		}
	}
	goExamples := buildGoExamples(t, goBlocks)
	startDev(t, ports)
	env = slices.Concat(processes.Environ(), env, []string{
		"PATH=" + binDir + ":" + os.Getenv("PATH"), "SHARDCTL_ENDPOINTS=" + ports.Address(0), "no_proxy=127.0.0.1,node",
	})

	for _, p := range pages {
		if len(p.blocks) == 0 {
			continue
		}
		t.Run(p.name, func(t *testing.T) {
			term := openTerminal(t, likeCheckout(t), env, "bash")
			for _, b := range p.blocks {
				switch b.language {
				case "sh", "console":
					term.follow(b)
				case "go":
					checkPrints(t, b, term.run(fmt.Sprintf("%q %v", goExamples, b)))
				case "python":
					checkPrints(t, b, term.run("python3 <<'END'\n"+b.text+"END"))
				default:
					t.Errorf("%v: nothing runs a block of %q, and it is not exempt", b, b.language)
				}
			}
		})
	}
}

var examplePort = regexp.MustCompile(`:7[45]0\d\b`)

// onPorts moves the manual's ports, which are 7400 and 7500 upwards, to the test's own.
func onPorts(text string, ports *processes.Ports) string {
	return examplePort.ReplaceAllStringFunc(text, func(match string) string {
		port, _ := strconv.Atoi(match[1:])
		return fmt.Sprint(":", port-7400+ports.Port(0))
	})
}

func startDev(t *testing.T, ports *processes.Ports, flags ...string) {
	dir := t.TempDir()
	dev, err := processes.StartProcess(filepath.Join(dir, "log"), program(t, "shardd"),
		append([]string{"dev", "--port", fmt.Sprint(ports.Port(0)), "--data", filepath.Join(dir, "data")}, flags...)...)
	expect.NoError(t, err)
	t.Cleanup(dev.Kill)
	await(t, func() error {
		if dev.Exited() {
			t.Fatalf("shardd dev has exited:\n%s", dev.LogTail())
		}
		if !strings.Contains(dev.Log(), "shardd is serving") {
			return fmt.Errorf("shardd dev does not serve yet:\n%s", dev.LogTail())
		}
		return nil
	})
}

// likeCheckout is an empty directory but for what the examples take from a built checkout.
func likeCheckout(t *testing.T) string {
	dir := t.TempDir()
	api, err := filepath.Abs(filepath.Join(checkout, "api"))
	expect.NoError(t, err)
	expect.NoError(t, os.Symlink(api, filepath.Join(dir, "api")))
	expect.NoError(t, os.Symlink(binDir, filepath.Join(dir, "bin")))
	return dir
}

// goProgram runs the block that its argument names.
const goProgram = `package main

import (
	"context"
	"fmt"
	"os"

	"github.com/shardd/shardd/client"
)

func main() {
	ctx := context.Background()
	c, err := client.Dial(ctx, client.Config{Endpoints: []string{os.Getenv("SHARDCTL_ENDPOINTS")}})
	if err == nil {
		err = blocks[os.Args[1]](ctx, c)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, os.Args[1], err)
		os.Exit(1)
	}
}

var blocks = map[string]func(context.Context, *client.Client) error{
%s}
`

// goBlock has the compiler report a fault at its place in the page.
const goBlock = `"%[1]v": func(ctx context.Context, c *client.Client) (err error) {
	{
//line %[1]v
%[2]s
		if err != nil {
			return err
		}
	}
	return nil
},
`

// buildGoExamples makes one program of all the blocks, since linking is most of the cost.
func buildGoExamples(t *testing.T, blocks []block) string {
	var functions strings.Builder
	for _, b := range blocks {
		fmt.Fprintf(&functions, goBlock, b, b.text)
	}
	path := filepath.Join(t.TempDir(), "examples")
	expect.NoError(t, os.WriteFile(path+".go", fmt.Appendf(nil, goProgram, &functions), 0o600))
	cmd := exec.CommandContext(t.Context(), "go", "build", "-trimpath", "-ldflags=-s", "-o", path, path+".go")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	execute(t, cmd).Want(0)
	return path
}

var printsComment = regexp.MustCompile(`(?://|#) prints (.*)`)

// checkPrints wants each line that a comment in the block promises.
func checkPrints(t *testing.T, b block, printed string) {
	t.Helper()
	for _, promised := range submatches(printsComment, b.text) {
		if !slices.Contains(strings.Split(printed, "\n"), promised) {
			t.Errorf("%v did not print %q:\n%s", b, promised, printed)
		}
	}
}
