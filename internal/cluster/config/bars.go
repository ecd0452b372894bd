package config

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// maxBars keeps the record small enough to pass between nodes in one frame.
const maxBars = 4096

// Bar shuts a certificate out. callers is the certificate of the admin who asks, which must stay usable, even if two
// admins bar each other's at once.
func Bar(certificate *api.Certificate, callers meta.Fingerprint) Edit {
	return func(record *wire.Cluster) error {
		key := meta.Fingerprint(certificate.Fingerprint)
		at, barred := record.FindBar(key)
		switch {
		case key == callers:
			return errors.New("that is the certificate with which this call is made; " +
				"make a new one with `shardctl certs create`, and call with that")
		case record.Bars(callers):
			return errors.New("the certificate with which this call is made has just been barred")
		case barred:
			return nil
		case len(record.Barred) >= maxBars:
			return fmt.Errorf("%d certificates are barred, which is the limit; unbar those that have expired, or replace the authority", maxBars)
		}
		record.Barred = slices.Insert(record.Barred, at, &api.Certificate{Fingerprint: certificate.Fingerprint, User: certificate.User})
		return nil
	}
}

// Unbar lets a certificate in again, and says whether it was barred.
func Unbar(key meta.Fingerprint, wasBarred *bool) Edit {
	return func(record *wire.Cluster) error {
		at, barred := record.FindBar(key)
		*wasBarred = barred
		if barred {
			record.Barred = slices.Delete(record.Barred, at, at+1)
		}
		return nil
	}
}

// CheckUnused fails if a reachable active member uses a certificate, since to bar it would cut that member off.
func CheckUnused(ctx context.Context, view *peer.View, pool *peer.Pool, key meta.Fingerprint) error {
	ctx, cancel := rpc.WithTimeoutAtMost(ctx, broadcastTimeout)
	defer cancel()
	var calls errgroup.Group
	for _, id := range view.Serving() {
		if view.State(id) != wire.Member_ACTIVE {
			continue
		}
		calls.Go(func() error {
			answer, _ := pool.Peer(view.Target(id, peer.Control)).Compare(ctx, &wire.CompareRequest{Revision: int64(meta.Newest)})
			if meta.Fingerprint(answer.GetFingerprint()) == key {
				return fmt.Errorf("%v is using that certificate; first give it another, "+
					"made with `shardctl certs create DIR --node NAME`, or decommission it", id)
			}
			return nil
		})
	}
	return calls.Wait()
}
