package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
)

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
		RunE: a.changing(func(users []string) error {
			return a.call(func(ctx context.Context, db *client.Client) (err error) {
				if all {
					if users, err = withheldUsers(ctx, db.Admin()); err != nil {
						return err
					}
				}
				grants, err := db.Admin().Reinstate(ctx, users...)
				if err != nil {
					return err
				}
				return printReinstated(a.out, grants)
			})
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "reinstate every user's")
	return cmd
}

func withheldUsers(ctx context.Context, admin *client.Admin) (users []string, err error) {
	withheld, err := admin.Withheld(ctx)
	for _, grant := range withheld {
		users = append(users, grant.User)
	}
	return slices.Compact(users), err
}

func printReinstated(out *output, grants []client.Grant) error {
	object, lines := reinstatedJSON{Reinstated: []grantJSON{}}, []string{}
	for _, grant := range grants {
		object.Reinstated = append(object.Reinstated, grantObject(grant))
		lines = append(lines, fmt.Sprintf("ok, %s has %s", grant.User, out.showGrant(grant)))
	}
	if len(lines) == 0 {
		lines = append(lines, "nothing changed: no such grant is withheld ('shardctl grants' lists them)")
	}
	return out.result(object, strings.Join(lines, "\n"))
}
