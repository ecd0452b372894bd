package storage

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/shardd/shardd/compat/internal/rig"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
)

// cuts lie between the keys that the storage tests write. Those of etcd3 have no prefix, and the cacher's have /registry.
var cuts = func() (all []string) {
	for _, prefix := range []string{"/pods/", "/registry/pods/"} {
		for _, rest := range []string{"ns/pod-2", "ns2", "second/c", "test-ns/c", "test-ns/foo1", "third"} {
			all = append(all, prefix+rest)
		}
	}
	return all
}()

func TestEtcd3(t *testing.T) {
	runSuite(t, "k8s.io/apiserver/pkg/storage/etcd3", lend(t))
}

func TestCacher(t *testing.T) {
	short.Skip(t)
	runSuite(t, "k8s.io/apiserver/pkg/storage/cacher", lend(t))
}

func TestCustomResources(t *testing.T) {
	short.Skip(t)
	store := rig.For(t, rig.Options{})
	if store.Admin != nil {
		cutAtNewKeys(t, store)
	}
	// Compiled with -trimpath, these tests find their certificates only by the two variables that Bazel would set.
	modules := strings.TrimSpace(string(expect.Must(exec.Command("go", "env", "GOMODCACHE").Output())))
	runSuite(t, "k8s.io/apiextensions-apiserver/test/integration/...",
		"KUBE_INTEGRATION_ETCD_URL="+store.URLs()[0], "TEST_SRCDIR="+modules, "TEST_WORKSPACE=.")
}
