package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/shardd/shardd/client"
)

// footprint is what a node takes of its machine.
type footprint struct{ cpuSeconds, residentBytes, diskBytes float64 }

func (f footprint) max(other footprint) footprint {
	return footprint{max(f.cpuSeconds, other.cpuSeconds), max(f.residentBytes, other.residentBytes), max(f.diskBytes, other.diskBytes)}
}

type footprints map[client.NodeID]footprint

// largest takes each measure from the node that has most of it.
func (fs footprints) largest() (most footprint) {
	for _, f := range fs {
		most = most.max(f)
	}
	return most
}

// cpuSeconds is the sum over the nodes.
func (fs footprints) cpuSeconds() (sum float64) {
	for _, f := range fs {
		sum += f.cpuSeconds
	}
	return sum
}

// footprints asks the system, so it is no work for the nodes.
func (c *sharddCluster) footprints(ctx context.Context) (footprints, error) {
	all := footprints{}
	for _, node := range c.Nodes {
		p := process.Process{Pid: int32(node.PID())}
		cpu, cpuErr := p.TimesWithContext(ctx)
		memory, memoryErr := p.MemoryInfoWithContext(ctx)
		disk, diskErr := node.DiskBytes()
		if err := errors.Join(cpuErr, memoryErr, diskErr); err != nil {
			return nil, fmt.Errorf("read the usage of %v: %w", node.ID, err)
		}
		all[node.ID] = footprint{cpuSeconds: cpu.User + cpu.System, residentBytes: float64(memory.RSS), diskBytes: float64(disk)}
	}
	return all, nil
}
