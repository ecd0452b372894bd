package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/workload"
)

const (
	// Each client of an overload has overloadCallers that put values of overloadBytes, which is enough to fill a node.
	overloadCallers = 64
	overloadBytes   = 32 << 10
)

var modestShare = metric{"the lone client's rate, against its share", factor}

// secureNeighbourhood is a neighbourhood with users.
func secureNeighbourhood() *setup {
	s := neighbourhood()
	s.tls = true
	return s
}

// userShares overloads a cluster with one client of one user, and many of another. Each user's share is half.
func userShares(clients int) measure {
	return beside(func(ctx context.Context, t trial) (load, error) {
		modest, err := t.shardd().dialAs(ctx, "modest", 1)
		if err != nil {
			return nil, err
		}
		greedy, err := t.shardd().dialAs(ctx, "greedy", max(t.scaled(clients), 1))
		return overload(t, modest[0], greedy, overloadCallers), err
	})
}

// clientShares overloads a cluster with two clients of one user, of which one has many times the callers of the other.
func clientShares(times int) measure {
	return beside(func(ctx context.Context, t trial) (load, error) {
		both, err := t.shardd().dialAs(ctx, "user", 2)
		if err != nil {
			return nil, err
		}
		return overload(t, both[0], both[1:], max(t.scaled(times), 1)*overloadCallers), nil
	})
}

// overload has a modest client put beside some greedy ones, which each have some callers. It closes them all.
func overload(t trial, modest *client.Client, greedy []*client.Client, callers int) load {
	return func(ctx context.Context) ([]figure, error) {
		clients := append([]*client.Client{modest}, greedy...)
		rates, errs := make([]float64, len(clients)), make([]error, len(clients))
		var running sync.WaitGroup
		for i, db := range clients {
			w := over(withKeys(shaped(len(t.data.Key(0)), overloadBytes), 1000))
			w.Duration, w.Callers = t.duration, callers
			if db == modest {
				w.Callers = overloadCallers
			}
			running.Go(func() {
				defer db.Close()
				result := w.Run(ctx, workload.Client{Client: db})
				rates[i], errs[i] = result.Rate(), failure(result)
			})
		}
		running.Wait()
		var total float64
		for _, each := range rates {
			total += each
		}
		return []figure{{rate, total}, {modestShare, rates[0] / (total / 2)}}, errors.Join(errs...)
	}
}

// dialAs makes clients of a new user, who may write the standard dataset.
func (c *sharddCluster) dialAs(ctx context.Context, user string, count int) (clients []*client.Client, err error) {
	if _, err := certs.Create(c.Certs, certs.Order{Users: []string{user}}); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := c.db.Admin().Grant(ctx, client.Grant{User: user, Right: client.RightWrite, Prefix: workload.Standard().Prefix}); err != nil {
		return nil, err
	}
	for range count {
		db, err := client.Dial(ctx, client.Config{Endpoints: c.Endpoints(), Certs: filepath.Join(c.Certs, user)})
		if err != nil {
			return nil, fmt.Errorf("dial as %s: %w", user, err)
		}
		clients = append(clients, db)
	}
	return clients, nil
}
