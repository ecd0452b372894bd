package e2e

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
)

const module = "github.com/shardd/shardd/"

// core lists the deterministic packages, each with all that it may import from this module.
var core = map[string][]string{
	"raft":               {},
	"internal/meta":      {"api"},
	"router":             {"api", "internal/meta"},
	"placement":          {"api", "internal/meta"},
	"placement/recovery": {"api", "internal/meta", "internal/wire", "raft"},
	"store":              {"api", "store/internal/bytecache", "internal/meta", "internal/wire", "raft"},
	"shard":              {"api", "internal/meta", "internal/wire", "raft", "store"},
	"internal/node":      {"api", "internal/meta", "internal/wire", "raft", "store", "shard", "placement"},
}

// clientSide is all of this module that a program with a client links.
var clientSide = []string{"api", "internal/meta", "router", "internal/rpc", "internal/flow", "internal/certs", "internal/kv", "internal/backup"}

// clientLibraries is all that such a program links of other modules, by the start of their paths.
var clientLibraries = []string{
	"google.golang.org/", "golang.org/x/", "github.com/planetscale/vtprotobuf", "github.com/tidwall/btree", "github.com/dustin/go-humanize",
}

type goPackage struct {
	ImportPath, Dir        string
	GoFiles, Imports, Deps []string
}

// listPackages names each package by its path within the module.
func listPackages(t *testing.T) map[string]goPackage {
	t.Helper()
	packages := map[string]goPackage{}
	listing := goOutput(t, "list", "-json=ImportPath,Dir,GoFiles,Imports,Deps", "../...")
	for decoder := json.NewDecoder(strings.NewReader(listing)); decoder.More(); {
		var p goPackage
		expect.NoError(t, decoder.Decode(&p))
		packages[strings.TrimPrefix(p.ImportPath, module)] = p
	}
	return packages
}

func lookUp(t *testing.T, packages map[string]goPackage, name string) goPackage {
	t.Helper()
	p, ok := packages[name]
	if !ok {
		t.Fatalf("there is no package %s: bring this test up to date", name)
	}
	return p
}

func allowOnly(t *testing.T, name string, imports, allowed []string) {
	t.Helper()
	for _, imported := range imports {
		if own, ok := strings.CutPrefix(imported, module); ok && !slices.Contains(allowed, own) {
			t.Errorf("%s depends on %s; it may use only %v", name, own, allowed)
		}
	}
}

func TestClientsLinkNoServerCode(t *testing.T) {
	t.Parallel()
	packages := listPackages(t)
	for name, allowed := range map[string][]string{
		"client":       clientSide,
		"cmd/shardctl": append([]string{"client", "cmd/internal/cli", "cmd/shardctl/internal/importfile", "internal/version", "internal/workload"}, clientSide...),
	} {
		deps := lookUp(t, packages, name).Deps
		allowOnly(t, name, deps, allowed)
		for _, dep := range deps {
			if strings.Contains(dep, "cockroachdb/pebble") || strings.Contains(dep, "hashicorp/memberlist") {
				t.Errorf("%s links %s", name, dep)
			}
		}
	}
}

func TestAClientLinksFewLibraries(t *testing.T) {
	t.Parallel()
	for _, dep := range lookUp(t, listPackages(t), "client").Deps {
		host, _, _ := strings.Cut(dep, "/")
		within := func(library string) bool { return strings.HasPrefix(dep, library) }
		if strings.Contains(host, ".") && !within(module) && !slices.ContainsFunc(clientLibraries, within) {
			t.Errorf("client links %s", dep)
		}
	}
}

func TestImportsRunOneWay(t *testing.T) {
	t.Parallel()
	packages := listPackages(t)
	for name, allowed := range core {
		allowOnly(t, name, lookUp(t, packages, name).Imports, allowed)
	}
	// Only what starts whole nodes stands above the server.
	for name, p := range packages {
		if slices.Contains(p.Imports, module+"server") && !slices.Contains([]string{"cmd/shardd", "shardtest", "internal/devcluster", "examples/embedded"}, name) {
			t.Errorf("%s imports server", name)
		}
	}
	if slices.Contains(lookUp(t, packages, "server").Deps, module+"client") {
		t.Error("server depends on client; it has package kv for calls of its own")
	}
}

func TestTheCoreIsDeterministic(t *testing.T) {
	t.Parallel()
	packages := listPackages(t)
	for name := range core {
		p := lookUp(t, packages, name)
		for _, imported := range p.Imports {
			if reachesOutside(imported) {
				t.Errorf("%s imports %s: move that work to the server", name, imported)
			}
		}
		for _, file := range p.GoFiles {
			inspectFile(t, filepath.Join(p.Dir, file))
		}
	}
}

// reachesOutside lets sync/atomic through, since jobs may run at once and share a counter.
func reachesOutside(imported string) bool {
	root, _, _ := strings.Cut(imported, "/")
	return slices.Contains([]string{"net", "os", "syscall", "runtime", "context", "log"}, root) ||
		slices.Contains([]string{"sync", "crypto/rand", "math/rand"}, imported) ||
		strings.HasPrefix(imported, "golang.org/x/sync") || strings.HasPrefix(imported, "google.golang.org/grpc")
}

// The core takes time and randomness as inputs, so of these two packages it may use only the types and constants.
var (
	clockFunctions = []string{"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "Tick", "NewTimer", "NewTicker"}
	seededRandom   = []string{"Rand", "Source", "New", "NewPCG", "NewChaCha8"}
)

func inspectFile(t *testing.T, name string) {
	t.Helper()
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, name, nil, parser.SkipObjectResolution)
	expect.NoError(t, err)
	ast.Inspect(file, func(node ast.Node) bool {
		if fault := nondeterminism(node); fault != "" {
			t.Errorf("%s: %s has no place in the deterministic core", positions.Position(node.Pos()), fault)
		}
		return true
	})
}

func nondeterminism(node ast.Node) string {
	switch node := node.(type) {
	case *ast.GoStmt:
		return "a go statement"
	case *ast.SelectStmt, *ast.ChanType:
		return "a channel"
	case *ast.SelectorExpr:
		owner, ok := node.X.(*ast.Ident)
		if !ok {
			break
		}
		if owner.Name == "time" && slices.Contains(clockFunctions, node.Sel.Name) ||
			owner.Name == "rand" && !slices.Contains(seededRandom, node.Sel.Name) {
			return owner.Name + "." + node.Sel.Name
		}
	}
	return ""
}
