package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
)

// nodeJSON is a node as nodes prints it with --json.
type nodeJSON struct {
	ID           string           `json:"id"`
	Address      string           `json:"address"`
	Zone         string           `json:"zone"`
	State        client.NodeState `json:"state"`
	Replicas     int              `json:"replicas"`
	Leaders      int              `json:"leaders"`
	Bytes        int64            `json:"bytes"`
	UsedBytes    int64            `json:"used_bytes"`
	FreeBytes    int64            `json:"free_bytes"`
	ReserveBytes int64            `json:"reserve_bytes"`
	Full         bool             `json:"full"`
	Load         int              `json:"load"`
	Version      string           `json:"version"`
	// Unknown names the fields above whose values are only placeholders or lower bounds.
	Unknown []string `json:"unknown,omitempty"`
}

func nodesCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "nodes",
		Short: "List the nodes and what each holds",
		Long: `List the nodes and what each holds.
STATE is live, down, leaving or retired. LOAD is calls a second, on the shards that the node leads.
LIVE is the size of its keys and values, with the versions that the history keeps. USED is what its directory takes on
the disk, which compact may lower. FREE says "full" while the node's shards refuse new writes.
What only a node that does not answer could tell is shown as "unknown".`,
		Example: `  shardctl nodes
  shardctl nodes --json`,
		Args: cli.Operands(0, 0),
		RunE: a.reading(connected(a.call, func(ctx context.Context, db *client.Client, _ []string) error {
			nodes, err := db.Admin().Nodes(ctx)
			if err != nil {
				return err
			}
			header := []string{"NODE", "ADDRESS", "ZONE", "STATE", "REPLICAS", "LEADERS", "LIVE", "USED", "FREE", "LOAD", "VERSION"}
			return list(a.out, nodes, nodeObject, header, nodeCells)
		})),
	}
}

func nodeObject(n client.Node) nodeJSON {
	return nodeJSON{
		ID: n.ID.String(), Address: n.Address, Zone: n.Zone, State: n.State,
		Replicas: n.Replicas, Leaders: n.Leaders, Load: n.Load, Version: n.Version,
		Bytes: n.Bytes, UsedBytes: n.UsedBytes, FreeBytes: n.FreeBytes, ReserveBytes: n.ReserveBytes, Full: n.Full,
		Unknown: unknownFields(n),
	}
}

// unknownFields names the JSON fields that the cluster could not fill in for a node.
func unknownFields(n client.Node) (fields []string) {
	if n.Partial {
		fields = append(fields, "replicas", "bytes")
	}
	if isSilent(n) {
		fields = append(fields, "leaders", "used_bytes", "free_bytes", "reserve_bytes", "full", "load", "version")
	}
	return fields
}

// isSilent reports whether a node was asked and did not answer. A retired node is not asked, and holds nothing.
func isSilent(n client.Node) bool { return !n.Answered && n.State != client.NodeRetired }

// nodeCells is a node's row in the table, with "unknown" for what the cluster could not tell.
func nodeCells(n client.Node) []string {
	free := sizeCell(n.FreeBytes)
	if n.Full {
		free += " (full)"
	}
	unknown := unknownFields(n)
	cell := func(field, text string) string {
		if slices.Contains(unknown, field) {
			return "unknown"
		}
		return text
	}
	return []string{
		n.ID.String(), textCell(n.Address), textCell(n.Zone), string(n.State),
		cell("replicas", strconv.Itoa(n.Replicas)), cell("leaders", strconv.Itoa(n.Leaders)), cell("bytes", sizeCell(n.Bytes)),
		cell("used_bytes", sizeCell(n.UsedBytes)), cell("free_bytes", free),
		cell("load", loadCell(n.Load)), cell("version", textCell(n.Version)),
	}
}

func decommissionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "decommission NODE",
		Short: "Move everything off a node, live or dead, and retire its id",
		Long: `Move everything off a node, live or dead, and retire its id. This cannot be undone.
It is refused if fewer nodes would remain than a shard has replicas. NODE is an id or an address.

It waits for as long as that takes, and says what blocks it. The cluster carries on if it is interrupted, and running it
again waits for the end. A node that is running then stops by itself, and its directory can be deleted.`,
		Example: "  shardctl decommission n4",
		Args:    cli.Operands(1, 1),
		RunE:    a.changing(connected(a.job, a.decommission)),
	}
}

// decommission drains and retires a node. No --timeout applies to that, since the cluster says what blocks it.
func (a *app) decommission(ctx context.Context, db *client.Client, args []string) error {
	ids, err := a.findNodes(ctx, db.Admin(), args[0])
	if err != nil {
		return err
	}
	node := ids[0]
	shown := startProgress(fmt.Sprintf("decommissioning %v", node))
	defer shown.finish()
	err = db.Admin().Decommission(ctx, node, func(p client.DecommissionProgress) {
		if p.Blocked != "" {
			shown.waiting(p.Blocked)
		} else {
			shown.set(fmt.Sprintf("decommissioning %v: %s left (%s)",
				node, english.Plural(p.Replicas, "replica", ""), sizeCell(p.Bytes)))
		}
	})
	if err != nil {
		return err
	}
	return a.out.result(map[string]string{"id": node.String(), "state": string(client.NodeRetired)},
		fmt.Sprintf("ok, %v is retired, and its directory can be deleted", node))
}
