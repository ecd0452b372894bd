package e2e

import (
	"go/ast"
	"go/token"
	"go/types"
	"strings"
	"testing"
)

const (
	// maxMethods keeps any type from growing until no reader can tell who changes what.
	maxMethods = 90
	// maxNodeMethods keeps Node a dispatcher. New behaviour belongs on the owner of the state that it changes.
	maxNodeMethods = 40
)

func TestNoTypeHasTooManyMethods(t *testing.T) {
	t.Parallel()
	methods := map[string]int{}
	for name, p := range listPackages(t) {
		if within(name, "internal/test") {
			continue
		}
		inspectSource(t, p, func(node ast.Node, _ token.Position) {
			if method, ok := node.(*ast.FuncDecl); ok && method.Recv != nil {
				receiver, _, _ := strings.Cut(types.ExprString(method.Recv.List[0].Type), "[")
				methods[name+"."+strings.TrimPrefix(receiver, "*")]++
			}
		})
	}
	for name, count := range methods {
		if count > maxMethods {
			t.Errorf("%s has %d methods, want at most %d", name, count, maxMethods)
		}
	}
	if count := methods["internal/node.Node"]; count == 0 || count > maxNodeMethods {
		t.Errorf("Node has %d methods, want 1 to %d", count, maxNodeMethods)
	}
}

// An owner is handed only what it uses. With a *Node it could reach everything. The packages under internal/node need
// no check, since they cannot import the package that imports them.
func TestNoOwnerHoldsTheNode(t *testing.T) {
	t.Parallel()
	inspectSource(t, lookUp(t, listPackages(t), "internal/node"), func(node ast.Node, at token.Position) {
		declared, ok := node.(*ast.TypeSpec)
		if !ok {
			return
		}
		for part := range ast.Preorder(declared.Type) {
			if pointer, ok := part.(*ast.StarExpr); ok && types.ExprString(pointer.X) == "Node" {
				t.Errorf("%s: the type %s holds a *Node", at, declared.Name)
			}
		}
	})
}
