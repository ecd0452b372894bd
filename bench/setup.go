package main

import (
	"cmp"
	"strings"
	"time"

	"github.com/shardd/shardd/internal/workload"
)

// setup describes a fresh cluster.
type setup struct {
	// shards is shardd's number of shards. With 0 it gets no command after init, and splits and balances as it sees fit.
	shards int
	// balance says that shardd goes on balancing from that layout.
	balance bool
	// replicas, unless 0, replaces nodeCount. Each has a node of its own.
	replicas int
	// spareNodes is how many nodes shardd has beyond those that hold its shards.
	spareNodes int
	// data, if set, replaces the standard dataset.
	data workload.Dataset
	// fullSize says that its rows are as large as they should get, so -scale can only shrink them.
	fullSize bool
	// loaded says that the dataset is written first.
	loaded bool
	// memory, unless 0, is the --memory of shardd's nodes.
	memory int64
	// tls says that shardd runs with certificates.
	tls bool
	// delay is added to each way of every connection, the clients' too, by proxies that share the machine's cores.
	delay time.Duration
}

func emptyCluster(shards int) *setup { return &setup{shards: shards} }

func (s setup) copies() int { return cmp.Or(s.replicas, nodeCount) }

func (s setup) scale(asked float64) float64 {
	if s.fullSize {
		return min(asked, 1)
	}
	return asked
}

func (s setup) dataset(scale float64) workload.Dataset {
	data := cmp.Or(s.data, workload.Standard())
	return withKeys(data, int(float64(data.Keys)*s.scale(scale)))
}

func withKeys(data workload.Dataset, keys int) workload.Dataset {
	data.Keys = keys
	return data
}

// sized is the standard dataset with another number of keys.
func sized(keys int) workload.Dataset { return withKeys(workload.Standard(), keys) }

// shaped is the standard dataset with longer keys, or other values.
func shaped(keyBytes, valueBytes int) workload.Dataset {
	data := workload.Standard()
	data.Prefix += strings.Repeat("k", keyBytes-len(data.Key(0)))
	data.ValueBytes = valueBytes
	return data
}
