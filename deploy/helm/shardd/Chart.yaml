apiVersion: v2
name: shardd
description: A sharded, replicated key-value store
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
