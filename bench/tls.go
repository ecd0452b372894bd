package main

import (
	"context"
	"path/filepath"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/workload"
)

// grantedPuts writes as a user with a grant, so that each key is checked against it.
func grantedPuts(ctx context.Context, t trial) ([]figure, error) {
	const user = "bench"
	c, w := t.shardd(), t.standard(workload.Put, 1024)
	if _, err := certs.Create(c.Certs, certs.Order{Users: []string{user}}); err != nil {
		return nil, err
	}
	setUp, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := c.db.Admin().Grant(setUp, client.Grant{User: user, Right: client.RightWrite, Prefix: w.Data.Prefix}); err != nil {
		return nil, err
	}
	db, err := client.Dial(setUp, client.Config{Endpoints: c.Endpoints(), Certs: filepath.Join(c.Certs, user)})
	if err != nil {
		return nil, err
	}
	defer db.Close()
	return t.speed(ctx, w, workload.Client{Client: db})
}
