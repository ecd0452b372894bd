package main

import (
	"context"
	"errors"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
)

var negativeNumber = regexp.MustCompile(`^-[0-9]`)

// protectNegativeNumbers keeps the -5 of "add hits -5 --json" from being read as a flag:
// it puts a command's flags first, then "--", then the other arguments in their order.
func protectNegativeNumbers(root *cobra.Command, args []string) []string {
	cmd, rest, err := root.Find(args)
	if err != nil || cmd == root {
		return args
	}
	path := strings.Fields(cmd.CommandPath())[1:]
	var flags, others []string
	needed := false
	for i := 0; i < len(rest); i++ {
		switch arg := rest[i]; {
		case arg == "--":
			others = append(others, rest[i+1:]...)
			i = len(rest)
		case negativeNumber.MatchString(arg):
			others = append(others, arg)
			needed = true
		case arg == "-" || !strings.HasPrefix(arg, "-"):
			others = append(others, arg)
		case !takesValue(cmd, arg):
			flags = append(flags, arg)
		case i+1 < len(rest):
			flags = append(flags, arg, rest[i+1])
			i++
		default:
			return append(path, arg) // cobra says that the value is missing
		}
	}
	if !needed {
		return args
	}
	return slices.Concat(path, flags, []string{"--"}, others)
}

// takesValue reports whether arg is a flag that takes the next argument as its value.
func takesValue(cmd *cobra.Command, arg string) bool {
	flag := cmd.Flag(strings.TrimPrefix(arg, "--"))
	return flag != nil && flag.NoOptDefVal == ""
}

// keyOperand parses the first operand as a key.
func (a *app) keyOperand(args []string) (string, error) { return a.out.parseKey(args[0]) }

// shardOperand parses the first operand as a shard's id.
func shardOperand(args []string) (client.ShardID, error) {
	id, err := strconv.ParseUint(args[0], 10, 64)
	if err != nil || id == 0 {
		return 0, badInput("%q is not a shard's id: 'shardctl shards' lists them, and 'shardctl locate KEY' finds a key's", args[0])
	}
	return client.ShardID(id), nil
}

// findNodes asks the cluster for its nodes, and returns the id of the one that each argument names.
func (a *app) findNodes(ctx context.Context, admin *client.Admin, args ...string) ([]client.NodeID, error) {
	nodes, err := within(ctx, a.timeout, admin.Nodes)
	if err != nil {
		return nil, err
	}
	ids, errs := make([]client.NodeID, len(args)), make([]error, len(args))
	for i, arg := range args {
		ids[i], errs[i] = findNode(ctx, nodes, arg)
	}
	return ids, errors.Join(errs...)
}

// findNode returns the node that arg names: by an id such as n2, or by an address or host that only one node has.
func findNode(ctx context.Context, nodes []client.Node, arg string) (client.NodeID, error) {
	matches := nodesCalled(nodes, arg)
	if host, port, err := net.SplitHostPort(arg); err == nil && len(matches) == 0 {
		addresses, _ := net.DefaultResolver.LookupHost(ctx, host) // a name that does not resolve matches no node
		for _, address := range addresses {
			matches = append(matches, nodesCalled(nodes, net.JoinHostPort(address, port))...)
		}
	}
	// A retired node's address may have been taken over.
	retired := func(id client.NodeID) bool {
		return slices.ContainsFunc(nodes, func(n client.Node) bool { return n.ID == id && n.State == client.NodeRetired })
	}
	if current := slices.DeleteFunc(slices.Clone(matches), retired); len(current) > 0 {
		matches = current
	}
	switch len(matches) {
	case 0:
		return 0, badInput("there is no node %q: give an id (such as n2) or an address from 'shardctl nodes'", arg)
	case 1:
		return matches[0], nil
	default:
		return 0, badInput("%q names the nodes %s: give one of these ids", arg, joinIDs(matches))
	}
}

// nodesCalled lists the nodes that have name as their id, address or host.
func nodesCalled(nodes []client.Node, name string) (ids []client.NodeID) {
	for _, node := range nodes {
		host, _, _ := net.SplitHostPort(node.Address)
		if name == node.ID.String() || name == node.Address || name == host {
			ids = append(ids, node.ID)
		}
	}
	return ids
}

func exactlyOne(given ...bool) bool {
	first := slices.Index(given, true)
	return first >= 0 && !slices.Contains(given[first+1:], true)
}
