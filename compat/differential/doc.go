// Package differential holds shardd to etcd's own answers. One caller sends the same random calls to both.
//
// trial_test.go runs a seed. draw_test.go makes up the requests, and odd_test.go lists the strange and the wrong ones.
// kv_test.go, lease_test.go and watch_test.go send them. allowed_test.go has all that the answers may differ in.
package differential
