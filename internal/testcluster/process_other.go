//go:build !linux

package testcluster

import "syscall"

// tiedToParent can only leave the child in its parent's process group, where Ctrl-C reaches it.
func tiedToParent() *syscall.SysProcAttr { return nil }
