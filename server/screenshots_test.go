//go:build browser && screenshots

package server_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/server"
)

// TestScreenshots saves the status page with four nodes, with one of them dead, and with 10,000 shards.
func TestScreenshots(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	r.ctx, r.name, r.anyPort = ctx, "shop", "127.0.0.1:0"
	b := r.browser()
	nodes, db := b.zonedCluster("eu-west-1a", "eu-west-1b", "eu-west-1c", "eu-west-1c")
	keys := slices.Concat(numbered("carts/%d", 4), numbered("events/2027-%02d", 9), numbered("orders/%d", 7), numbered("users/%d", 9))
	r.must(db.Admin().Split(ctx, keys...))
	r.must(db.Admin().Set(ctx, "balance", "on"))
	random := rand.New(rand.NewPCG(1, 0))
	random.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	stop := r.keepBusy(db, keys, 24)
	b.sees("#extent", "shards")
	b.click("#window [value='1']")
	time.Sleep(time.Minute)
	b.sees("#headline", "Healthy")
	b.picture("four-nodes")

	r.must(server.CloseCluster(nodes[1].Server))
	b.sees("#headline", "1 node down")
	time.Sleep(5 * time.Second)
	b.picture("dead-node")
	b.window(390, "dark")
	time.Sleep(time.Second)
	b.picture("narrow")

	stop()
	r.awaitHealthy(r.restart(nodes[1], nodes[1].Addr()), 4)
	b.window(1280, "dark")
	many := numbered("users/9/%05d", 10000-len(keys)-1)
	r.must(db.Admin().Split(ctx, many...))
	r.keepBusy(db, keys, 2)
	for range 24 {
		first := random.IntN(len(many) - 500)
		r.keepBusy(db, many[first:first+500], 1+random.IntN(4))
	}
	b.sees("#extent", "10,0")
	time.Sleep(15 * time.Second)
	b.point("#map", 0.358, 0.06)
	b.sees("#tip", "Shard")
	b.picture("many-shards")
}
