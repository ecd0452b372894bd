package main

import (
	"context"

	"github.com/shardd/shardd/internal/workload"
)

// grantedPuts writes as a user with a grant, so that each key is checked against it.
func grantedPuts(ctx context.Context, t trial) ([]figure, error) {
	clients, err := t.shardd().dialAs(ctx, "bench", 1)
	if err != nil {
		return nil, err
	}
	db, w := clients[0], t.standard(workload.Put, 1024)
	defer db.Close()
	return t.speed(ctx, w, workload.Client{Client: db})
}
