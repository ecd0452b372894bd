//go:build !linux

package main

import "syscall"

// dieWithParent has no counterpart here, which leaves it to the guard.
func dieWithParent(*syscall.SysProcAttr) {}
