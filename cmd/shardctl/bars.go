package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/meta"
)

// barJSON is a certificate as bars prints it with --json.
type barJSON struct {
	Fingerprint string `json:"fingerprint"`
	User        string `json:"user"`
}

// barredJSON is the result of bar.
type barredJSON struct {
	barJSON
	Unconfirmed []string `json:"unconfirmed"`
	Pending     bool     `json:"pending,omitempty"`
}

// unbarredJSON is the result of unbar.
type unbarredJSON struct {
	barJSON
	WasBarred bool `json:"was_barred"`
}

// certOperand takes the first operand for a fingerprint, or else for a path.
func certOperand(args []string) (client.Certificate, error) {
	if meta.Fingerprint(args[0]).Check() == nil {
		return client.Certificate{Fingerprint: args[0]}, nil
	}
	certificate, err := client.ReadCertificate(args[0])
	if err != nil {
		return certificate, badInput("%w; give a certificate's file or directory, or a fingerprint as 'shardctl bars' shows them", err)
	}
	return certificate, nil
}

func showCertificate(c client.Certificate) string {
	if c.User == "" {
		return "the certificate " + c.Fingerprint
	}
	return fmt.Sprintf("the certificate of %s, %s,", meta.Legible(c.User), c.Fingerprint)
}

func barCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "bar CERTIFICATE",
		Short: "Shut out a certificate whose key has leaked: a user's, root's or a node's",
		Long: `Shut out whoever holds a certificate's key, and close their connections. CERTIFICATE is a PEM file, a directory with
tls.crt, or a fingerprint. The user keeps their grants, for a certificate with a new key.

It refuses the certificate that it is run with, and one that an active node is using. It exits 4 if it cannot be sure
that every node honours the bar, as when too many nodes do not answer; then run it again.`,
		Example: `  mv certs/root certs/root.leaked && shardctl certs create certs
  shardctl bar certs/root.leaked --certs certs/root`,
		Args: cli.Operands(1, 1),
		RunE: a.changing(withOperands(certOperand, a.call, func(ctx context.Context, db *client.Client, c client.Certificate) error {
			r, err := db.Admin().Bar(ctx, c)
			if err != nil {
				return err
			}
			words := fmt.Sprintf("ok, %s is barred", showCertificate(c))
			if a.certs == "" {
				words += "; nothing enforces that until the nodes run with --certs"
			}
			object := barredJSON{barJSON: barJSON(c), Unconfirmed: idStrings(r.Unconfirmed), Pending: r.Pending}
			return printConfirmed(a.out, object, words, r)
		})),
	}
}

func unbarCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "unbar CERTIFICATE",
		Short:   "Let a barred certificate in again",
		Long:    "Let a barred certificate in again. CERTIFICATE is a PEM file, a directory with tls.crt, or a fingerprint.",
		Example: "  shardctl unbar certs/alice --certs certs/root",
		Args:    cli.Operands(1, 1),
		RunE: a.changing(withOperands(certOperand, a.call, func(ctx context.Context, db *client.Client, c client.Certificate) error {
			wasBarred, err := db.Admin().Unbar(ctx, c)
			if err != nil {
				return err
			}
			words := "nothing changed: %s is not barred"
			if wasBarred {
				words = "ok, %s is no longer barred"
			}
			return a.out.result(unbarredJSON{barJSON: barJSON(c), WasBarred: wasBarred}, fmt.Sprintf(words, showCertificate(c)))
		})),
	}
}

func barsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "bars",
		Short:   "List the barred certificates",
		Example: "  shardctl bars --certs certs/root",
		Args:    cli.Operands(0, 0),
		RunE: a.reading(connected(a.call, func(ctx context.Context, db *client.Client, _ []string) error {
			barred, err := db.Admin().Bars(ctx)
			if err != nil {
				return err
			}
			object := func(c client.Certificate) barJSON { return barJSON(c) }
			return list(a.out, barred, object, []string{"USER", "FINGERPRINT"}, func(c client.Certificate) []string {
				return []string{textCell(c.User), c.Fingerprint}
			})
		})),
	}
}
