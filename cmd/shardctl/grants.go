package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/meta"
)

// grantJSON is a grant as the access commands print it with --json.
type grantJSON struct {
	User         string       `json:"user"`
	Right        client.Right `json:"right"`
	Prefix       *string      `json:"prefix,omitempty"`
	PrefixBase64 []byte       `json:"prefix_base64,omitempty"`
	Withheld     bool         `json:"withheld,omitempty"`
}

// revocationJSON is the result of revoke.
type revocationJSON struct {
	Removed     []grantJSON `json:"removed"`
	Unconfirmed []string    `json:"unconfirmed"`
	Pending     bool        `json:"pending,omitempty"`
}

func grantObject(g client.Grant) grantJSON {
	object := grantJSON{User: g.User, Right: g.Right}
	object.Prefix, object.PrefixBase64 = textOrBase64(g.Prefix)
	return object
}

// showGrant words a grant without its user.
func (o *output) showGrant(g client.Grant) string {
	switch {
	case g.Right == client.RightAdmin:
		return "admin"
	case g.Prefix == "":
		return g.Right.String() + " on all keys"
	}
	return g.Right.String() + " on the keys under " + o.show(g.Prefix)
}

// confirmGrant is the line that says a grant is in force.
func (o *output) confirmGrant(g client.Grant) string {
	return fmt.Sprintf("ok, %s has %s", g.User, o.showGrant(g))
}

// grantOperands parses USER [RIGHT [PREFIX]]. The right is the lowest unless it is given.
func (a *app) grantOperands(args []string) (grant client.Grant, err error) {
	grant = client.Grant{User: args[0], Right: client.RightRead}
	if len(args) > 1 {
		if err := grant.Right.UnmarshalText([]byte(args[1])); err != nil {
			return grant, badInput("there is no right %q: write read, write or admin after the user", args[1])
		}
	}
	if len(args) > 2 {
		grant.Prefix, err = a.out.parse("the prefix", args[2])
	}
	invalid := meta.CheckGrant(&api.Grant{User: grant.User, Right: api.Right(grant.Right), Prefix: []byte(grant.Prefix)})
	return grant, cmp.Or(err, withCode(exitBadInput, invalid))
}

func grantCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "grant USER read|write|admin [PREFIX]",
		Short: "Give a user a right on the keys with a prefix, or on all",
		Long: `Give a user a right on the keys that begin with PREFIX, or on all. USER is the common name in a certificate.

  read   get, scan and watch, and test keys in a transaction
  write  that, and put, del, add, renew and lock
  admin  everything, on every key and on the cluster; it takes no prefix

Only nodes that run with --certs enforce grants.`,
		Example: `  shardctl grant billing write invoices/ --certs certs/root
  shardctl grant alice read --certs certs/root`,
		Args: cli.Operands(2, 3),
		RunE: a.changing(withOperands(a.grantOperands, a.call, func(ctx context.Context, db *client.Client, grant client.Grant) error {
			if err := db.Admin().Grant(ctx, grant); err != nil {
				return err
			}
			words := a.out.confirmGrant(grant)
			if a.certs == "" {
				words += "; nothing enforces grants until the nodes run with --certs"
			}
			return a.out.result(grantObject(grant), words)
		})),
	}
}

func revokeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "revoke USER [read|write|admin [PREFIX]]",
		Short: "Take a right from a user, or all their rights",
		Long: `Leave a user without a right on the keys that begin with PREFIX, or on all. That removes their grants of the right,
or of a higher one, within the prefix. With only USER it removes them all. It refuses if a wider grant would still
give the right there.

Once it exits 0, no node serves the user's further calls, and their watches end. It exits 4 if it cannot be sure of
that, as when too many nodes do not answer; then run it again.`,
		Example: `  shardctl revoke billing write invoices/ --certs certs/root
  shardctl revoke alice --certs certs/root`,
		Args: cli.Operands(1, 3),
		RunE: a.changing(withOperands(a.grantOperands, a.call, func(ctx context.Context, db *client.Client, grant client.Grant) error {
			revocation, err := db.Admin().Revoke(ctx, grant)
			if err != nil {
				return err
			}
			return printRevocation(a.out, grant.User, revocation)
		})),
	}
}

func printRevocation(out *output, user string, r client.Revocation) error {
	object := revocationJSON{Removed: mapped(r.Removed, grantObject), Unconfirmed: idStrings(r.Unconfirmed), Pending: r.Pending}
	lines := mapped(r.Removed, func(g client.Grant) string {
		return fmt.Sprintf("ok, took from %s the grant of %s", user, out.showGrant(g))
	})
	unchanged := fmt.Sprintf("nothing changed: %s has no such grant ('shardctl grants' lists them)", user)
	return printConfirmed(out, object, cmp.Or(strings.Join(lines, "\n"), unchanged), r)
}

// printConfirmed prints the result of a revoke or a bar, and names the nodes that did not confirm the change. It fails
// if such a node may still serve by the old rights.
func printConfirmed(out *output, object any, words string, r client.Revocation) error {
	if r.Pending {
		pending := fmt.Errorf("the change is stored, but %s did not answer, and may still serve by the old rights; "+
			"start them or decommission them, and run this again", joinIDs(r.Unconfirmed))
		return errors.Join(out.result(object, words), failure{pending, exitMaybeChanged})
	}
	if len(r.Unconfirmed) > 0 {
		words += fmt.Sprintf("\nno answer from %s; such a node serves no user but root until it has caught up", joinIDs(r.Unconfirmed))
	}
	return out.result(object, words)
}

func grantsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "grants [USER]",
		Short: "List the grants, or one user's",
		Long: `List the grants, or one user's. The built-in users node and root have every right, and are not listed.
A grant that is marked as withheld gives nothing until 'shardctl reinstate'.`,
		Example: `  shardctl grants --certs certs/root
  shardctl grants alice --json --certs certs/root`,
		Args: cli.Operands(0, 1),
		RunE: a.reading(connected(a.call, func(ctx context.Context, db *client.Client, args []string) error {
			grants, err := db.Admin().Grants(ctx)
			if err != nil {
				return err
			}
			withheld, err := db.Admin().Withheld(ctx)
			if err != nil {
				return err
			}
			grants = slices.DeleteFunc(grants, func(g client.Grant) bool { return len(args) > 0 && g.User != args[0] })
			return printGrants(a.out, grants, withheld)
		})),
	}
}

// printGrants lists grants, and marks those that are withheld.
func printGrants(out *output, grants, withheld []client.Grant) error {
	isWithheld := map[client.Grant]bool{}
	for _, g := range withheld {
		isWithheld[g] = true
	}
	object := func(g client.Grant) grantJSON {
		object := grantObject(g)
		object.Withheld = isWithheld[g]
		return object
	}
	return list(out, grants, object, []string{"USER", "RIGHT", "PREFIX"}, func(g client.Grant) []string {
		right := g.Right.String()
		if isWithheld[g] {
			right += " (withheld)"
		}
		return []string{textCell(g.User), right, out.show(g.Prefix)}
	})
}

// reinstatedJSON is the result of reinstate.
type reinstatedJSON struct {
	Reinstated []grantJSON `json:"reinstated"`
}

func reinstateCommand(a *app) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "reinstate {USER... | --all}",
		Short: "Put in force the grants that a restore or a recovery has withheld",
		Long: `Put in force the grants that a restore or a recovery has withheld, because it could not tell whether they had been
revoked. 'shardctl grants' marks them. Revoke those that should not come back, and reinstate the rest.`,
		Example: `  shardctl reinstate billing --certs certs/root
  shardctl reinstate --all --certs certs/root`,
		Args: func(_ *cobra.Command, users []string) error {
			if all == (len(users) > 0) {
				return errors.New("name the users, or else give --all")
			}
			return nil
		},
		RunE: a.changing(connected(a.call, func(ctx context.Context, db *client.Client, users []string) error {
			if all {
				withheld, err := db.Admin().Withheld(ctx)
				if err != nil {
					return err
				}
				users = slices.Compact(mapped(withheld, func(g client.Grant) string { return g.User }))
			}
			grants, err := db.Admin().Reinstate(ctx, users...)
			if err != nil {
				return err
			}
			const unchanged = "nothing changed: no such grant is withheld ('shardctl grants' lists them)"
			words := cmp.Or(strings.Join(mapped(grants, a.out.confirmGrant), "\n"), unchanged)
			return a.out.result(reinstatedJSON{mapped(grants, grantObject)}, words)
		})),
	}
	cmd.Flags().BoolVar(&all, "all", false, "reinstate every user's")
	return cmd
}
