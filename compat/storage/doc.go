// Package storage runs Kubernetes' own tests of its storage layer against shardd, with no line of them changed.
//
// The module in ../kubernetes pins those tests. It replaces the etcd that they embed with a stand-in, which borrows
// a cluster from lender_test.go. The tests that cannot pass are listed in excused_test.go.
package storage
