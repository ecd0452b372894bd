// Package chaos runs an etcd cluster of real processes through the faults of internal/test/chaos, under a load from etcd's
// own Go client. Package serial checks what that was told.
package chaos
