package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
)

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
