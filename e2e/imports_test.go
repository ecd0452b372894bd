package e2e

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
)

const module = "github.com/shardd/shardd/"

// internalTree is every entry of internal/. Anything new belongs under one of these, unless it is a new part of the design.
var internalTree = []string{
	"backup", "certs", "cluster", "devcluster", "flow", "frontend", "kv", "meta", "monitor", "node", "rpc", "test", "version",
	"wire", "workload",
}

// core lists the deterministic packages, each with all that it may import from this module. The packages under
// internal/node, except loop, are in the core too: see corePackages.
var core = map[string][]string{
	"raft":               {},
	"internal/meta":      {"api"},
	"router":             {"api", "internal/meta"},
	"placement":          {"api", "internal/meta"},
	"placement/recovery": {"api", "internal/meta", "internal/wire", "raft"},
	"store":              {"api", "store/internal/bytecache", "store/internal/refcount", "internal/meta", "internal/wire", "raft"},
	"shard":              {"api", "internal/meta", "internal/wire", "raft", "store"},
	"internal/node":      {"api", "internal/meta", "internal/wire", "raft", "store", "shard", "placement"},
}

// layers lists the trees that stand above the core, from the lowest up. A package may not depend on a tree that comes
// after its own, and a package in none of them may depend on none.
var layers = []string{
	"internal/node/loop", // the goroutines that drive the core
	"internal/cluster",   // what nodes say to each other
	"internal/monitor",   // what a node shows of itself and the cluster
	"internal/frontend",  // how calls enter a node
	"server",
}

// aboveServer is what starts whole nodes, and so may depend on every layer.
var aboveServer = []string{"cmd/shardd", "shardtest", "internal/devcluster", "examples/embedded", "internal/test"}

// clientSide is all of this module that a program with a client links.
var clientSide = []string{"api", "internal/meta", "router", "internal/rpc", "internal/flow", "internal/certs", "internal/kv", "internal/backup"}

// clientLibraries is all that such a program links of other modules, by the start of their paths.
var clientLibraries = []string{
	"google.golang.org/", "golang.org/x/", "github.com/planetscale/vtprotobuf", "github.com/tidwall/btree", "github.com/dustin/go-humanize",
	"github.com/klauspost/compress",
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

// within reports whether a package is in the tree that has root at its top.
func within(name, root string) bool { return name == root || strings.HasPrefix(name, root+"/") }

// ownDeps lists all of this module that a package links, by paths within the module.
func ownDeps(p goPackage) (deps []string) {
	for _, dep := range p.Deps {
		if own, ok := strings.CutPrefix(dep, module); ok {
			deps = append(deps, own)
		}
	}
	return deps
}

// corePackages is core, with the owners that Node is made of. Those may import what node may, and each other.
func corePackages(packages map[string]goPackage) map[string][]string {
	var owners []string
	for name := range packages {
		if within(name, "internal/node") && !within(name, "internal/node/loop") {
			owners = append(owners, name)
		}
	}
	all := maps.Clone(core)
	for _, name := range owners {
		all[name] = slices.Concat(core["internal/node"], owners)
	}
	return all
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
		isFrom := func(library string) bool { return strings.HasPrefix(dep, library) }
		if strings.Contains(host, ".") && !isFrom(module) && !slices.ContainsFunc(clientLibraries, isFrom) {
			t.Errorf("client links %s", dep)
		}
	}
}

func TestInternalHoldsOnlyTheKnownTrees(t *testing.T) {
	t.Parallel()
	var found []string
	for _, entry := range expect.Must(os.ReadDir("../internal")) {
		if entry.IsDir() {
			found = append(found, entry.Name())
		}
	}
	if !slices.Equal(found, internalTree) {
		t.Errorf("internal/ holds %v, want %v", found, internalTree)
	}
}

func TestImportsRunOneWay(t *testing.T) {
	t.Parallel()
	packages := listPackages(t)
	for name, allowed := range corePackages(packages) {
		allowOnly(t, name, lookUp(t, packages, name).Imports, allowed)
	}
	layerOf := func(name string) int {
		return slices.IndexFunc(layers, func(root string) bool { return within(name, root) })
	}
	for name, p := range packages {
		startsNodes := slices.ContainsFunc(aboveServer, func(root string) bool { return within(name, root) })
		for _, dep := range ownDeps(p) {
			if layerOf(dep) > layerOf(name) && !startsNodes {
				t.Errorf("%s depends on %s, which is in a higher layer", name, dep)
			}
			if within(dep, "internal/test") && !within(name, "internal/test") {
				t.Errorf("%s depends on %s, which is only for tests", name, dep)
			}
		}
		if within(name, "internal/test") && slices.Contains(p.Imports, module+"server") {
			t.Errorf("%s imports server; shardtest starts whole nodes for tests", name)
		}
	}
	// The front ends ask auth what a caller may do, so auth must know none of them.
	for _, dep := range ownDeps(lookUp(t, packages, "internal/frontend/auth")) {
		if within(dep, "internal/frontend") {
			t.Errorf("auth depends on the front end %s", dep)
		}
	}
	if slices.Contains(ownDeps(lookUp(t, packages, "server")), "client") {
		t.Error("server depends on client; it has package kv for calls of its own")
	}
}

func TestTheCoreIsDeterministic(t *testing.T) {
	t.Parallel()
	packages := listPackages(t)
	for name := range corePackages(packages) {
		p := lookUp(t, packages, name)
		for _, imported := range p.Imports {
			if reachesOutside(imported) {
				t.Errorf("%s imports %s: move that work to the server", name, imported)
			}
		}
		inspectSource(t, p, func(node ast.Node, at token.Position) {
			if fault := nondeterminism(node); fault != "" {
				t.Errorf("%s: %s has no place in the deterministic core", at, fault)
			}
		})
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

// inspectSource visits each node of a package's hand-written files, tests aside.
func inspectSource(t *testing.T, p goPackage, visit func(node ast.Node, at token.Position)) {
	t.Helper()
	positions := token.NewFileSet()
	for _, name := range p.GoFiles {
		file, err := parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution|parser.ParseComments)
		expect.NoError(t, err)
		if ast.IsGenerated(file) {
			continue
		}
		for node := range ast.Preorder(file) {
			visit(node, positions.Position(node.Pos()))
		}
	}
}

// nondeterminism names what is wrong with a piece of syntax in the core, if anything is.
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
