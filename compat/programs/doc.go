// Package programs runs programs that were written for etcd, unchanged, against shardd.
package programs
