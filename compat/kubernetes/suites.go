//go:build suites

// Package kubernetes pins the packages whose own tests compat/storage runs. Nothing builds this file: it is here so
// that go mod tidy keeps what those tests need.
package kubernetes

import (
	_ "k8s.io/apiextensions-apiserver/test/integration"
	_ "k8s.io/apiextensions-apiserver/test/integration/conversion"
	_ "k8s.io/apiserver/pkg/storage/cacher"
	_ "k8s.io/apiserver/pkg/storage/etcd3"
	_ "k8s.io/apiserver/pkg/storage/etcd3/testing"
)
