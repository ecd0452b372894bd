// Package controlplane runs Kubernetes' real API server, controller manager and scheduler on shardd, under faults.
package controlplane
