package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/certs"
)

const (
	day = 24 * time.Hour
	// maxDays is beyond any authority's life, and far from overflowing.
	maxDays = 36500
)

// certificateJSON is one certificate that certs create has made, kept or renewed.
type certificateJSON struct {
	User    string       `json:"user"`
	Dir     string       `json:"dir"`
	Action  certs.Action `json:"action"`
	Expires time.Time    `json:"expires"`
}

func certsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "certs",
		Short:   "Make certificates for nodes and users",
		Example: "  shardctl certs create certs --user alice",
		RunE:    func(*cobra.Command, []string) error { return errors.New("write certs create DIR [--user NAME]") },
	}
	cmd.AddCommand(certsCreateCommand(a))
	return cmd
}

func certsCreateCommand(a *app) *cobra.Command {
	var order certs.Order
	var days int
	cmd := &cobra.Command{
		Use:   "create DIR",
		Short: "Make a certificate authority, and certificates for the nodes, root and users",
		Long: `Make a certificate authority in DIR, and DIR/node, DIR/root and DIR/NAME for each user, each fit for --certs.
It needs no cluster. Run it again to add users: it keeps what exists, and never replaces a key.

Give DIR/node to every node, or with --node give each its own, which can be barred alone.
Keep DIR/ca.key to yourself, since it can make anyone root.
A user has no rights until 'shardctl grant' gives some.`,
		Example: `  shardctl certs create certs --user alice --user billing
  shardd start --data node1 --certs certs/node
  shardctl --certs certs/root init

  # So that grpcurl and generated stubs can verify the nodes by their own names:
  shardctl certs create certs --host '*.db.example.com' --host 10.0.0.5

  # Before they expire:
  shardctl certs create certs --renew --user alice --user billing`,
		Args: cli.Operands(1, 1),
		RunE: a.changing(func(args []string) error {
			if args[0] == "" {
				return badInput("DIR is empty: name a directory, such as certs")
			}
			if days < 1 || days > maxDays {
				return badInput("--days is %d: give a number from 1 to %d", days, maxDays)
			}
			order.Lifetime = time.Duration(days) * day
			issued, err := certs.Create(args[0], order)
			if errors.Is(err, certs.ErrOrder) {
				return failure{err, exitBadInput}
			}
			if err != nil {
				return failure{err, exitMaybeChanged}
			}
			object := func(i certs.Issued) certificateJSON { return certificateJSON(i) }
			return list(a.out, issued, object, []string{"USER", "DIRECTORY", "ACTION", "EXPIRES"}, func(i certs.Issued) []string {
				return []string{i.User, textCell(i.Dir), string(i.Action), i.Expires.Format(time.DateOnly)}
			})
		}),
	}
	cmd.Flags().StringArrayVar(&order.Users, "user", nil, "also make a certificate for this `name`; may be repeated")
	cmd.Flags().StringArrayVar(&order.Nodes, "node", nil, "also make a certificate for one node, in DIR/node-`name`; may be repeated")
	cmd.Flags().StringSliceVar(&order.Hosts, "host", nil,
		"add a host `name` or address to the nodes' certificate; shardd's own clients need none")
	cmd.Flags().IntVar(&days, "days", int(certs.DefaultLifetime/day), "how long new certificates last")
	cmd.Flags().BoolVar(&order.Renew, "renew", false,
		"sign the certificates of node, root and each --user and --node anew, with the keys that they have")
	return cmd
}
