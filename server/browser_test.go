//go:build browser

package server_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/server"
)

// trap would add an element if it were ever taken for markup.
const trap = "<img id=trap src=x>"

// zonedCluster starts a node in each of some zones, and has the first one's page open from before the cluster is founded.
func (b *browser) zonedCluster(zones ...string) (nodes []*node, db *client.Client) {
	for _, zone := range zones {
		cfg := b.config(nodes...)
		cfg.Zone, cfg.Memory = zone, 256<<20
		nodes = append(nodes, b.start(cfg))
	}
	b.window(1280, "light")
	b.open(nodes[0])
	b.sees("#health", "No cluster yet", "shardctl init")
	db = b.dial(nodes[len(nodes)-1])
	_, err := db.Admin().Init(b.ctx, min(3, len(zones)), nil)
	b.must(err)
	b.must(db.Admin().Set(b.ctx, "balance", "off"))
	return nodes, db
}

// keepBusy reads and writes keys, the earlier ones more, until the function that it returns is called.
func (r *rig) keepBusy(db *client.Client, keys []string, callers int) (stop func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			skewed := rand.NewZipf(rand.New(rand.NewPCG(rand.Uint64(), 0)), 1.3, 2, uint64(len(keys)-1))
			for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
				if key := fmt.Sprint(keys[skewed.Uint64()], rand.IntN(100)); rand.IntN(4) == 0 {
					_, _ = db.Put(ctx, key, make([]byte, 200))
				} else {
					_, _ = db.Get(ctx, key)
				}
			}
		})
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	r.Cleanup(stop)
	return stop
}

// paints waits until a canvas has a pixel in one of the theme's colours.
func (b *browser) paints(canvas, colour string) {
	b.Helper()
	b.awaitTrue(fmt.Sprintf(`(canvas => {
		const want = getComputedStyle(canvas).getPropertyValue("--%s").match(/\w\w/g).map(pair => parseInt(pair, 16));
		const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
		copy.drawImage(canvas, 0, 0);
		return new Uint32Array(copy.getImageData(0, 0, canvas.width, canvas.height).data.buffer)
			.includes(new Uint32Array(Uint8Array.of(...want, 255).buffer)[0]);
	})(document.querySelector(%q))`, colour, canvas))
}

func (b *browser) fitsANarrowWindow() {
	b.Helper()
	b.window(360, "dark")
	b.awaitTrue("innerWidth === 360 && document.documentElement.scrollWidth === 360")
	b.awaitTrue("getComputedStyle(document.body).backgroundColor.match(/\\d+/g).every(channel => channel < 64)")
}

// isLegible wants a contrast of 4.5:1 for every text in both themes, and for a badge of each tone on a node's card.
func (b *browser) isLegible() {
	b.Helper()
	const measure = `(() => {
		const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
		const luminance = colours => {
			for (const colour of ["#fff", ...colours]) Object.assign(pen, {fillStyle: colour}).fillRect(0, 0, 1, 1);
			const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(c => c <= 10 ? c / 3295 : ((c / 255 + 0.055) / 1.055) ** 2.4);
			return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
		};
		const grounds = e => e ? [...grounds(e.parentElement), getComputedStyle(e).backgroundColor] : [];
		const card = document.querySelector(".node"), own = card.dataset.tone, faint = [];
		let measured = 0;
		for (card.dataset.tone of ["good", "warn", "bad", own]) {
			for (const e of document.querySelectorAll("body *")) {
				if (!e.checkVisibility() || e.ariaHidden || ![...e.childNodes].some(n => n.data?.trim())) continue;
				const ratio = luminance([...grounds(e), getComputedStyle(e).color]) / luminance(grounds(e));
				if (Math.max(ratio, 1 / ratio) < 4.5) faint.push(e.outerHTML + " when " + card.dataset.tone);
				measured++;
			}
		}
		return {measured, faint};
	})()`
	for _, scheme := range []string{"dark", "light"} {
		b.window(1280, scheme)
		got := eval[struct {
			Measured int
			Faint    []string
		}](b, measure)
		if got.Measured == 0 || len(got.Faint) > 0 {
			b.Errorf("of %d texts in the %s theme, these are faint: %q", got.Measured, scheme, got.Faint)
		}
	}
}

func TestPageFollowsAClusterThroughItsLife(t *testing.T) {
	b := newRig(t).browser()
	nodes, db := b.zonedCluster("east", "west", trap+"\x1b[31m", "east")
	b.sees("#health", "Healthy", "Any one node can fail", "4 of 4")
	b.sees("#zones", "east", "west", `"`+trap+`\x1b[31m"`, "n1", "n4")

	keys := []string{trap, "b\x1b[2J\u202e", "c\xff", "d" + strings.Repeat("é", 2000)}
	b.must(db.Admin().Split(b.ctx, keys...))
	stop := b.keepBusy(db, keys, 2)
	b.sees("#busiest", trap, `"b\x1b[2J\u202e"`, `"c\xff"`, "éé…")
	b.sees("#top-prefixes", "Calls/s", "Bytes/s", "Waiting", trap, `"b\x1b["`, `"c\xff"`)
	b.sees("#top-users", "no certificate")
	b.sees("#top-addresses", "127.")
	b.lacks("#top-addresses", ":")
	b.isLegible()
	b.point("#map", 0.3, 0.5)
	b.sees("#tip", trap, `"b\x1b[2J\u202e"`, "(leader)")
	holder, err := db.Admin().Locate(b.ctx, "c\xff!")
	b.must(err)
	b.enterKey(`"c\xff!"`)
	b.sees("#found", fmt.Sprintf("belongs to shard %d,", holder.ID))
	b.paints("#throughput", "reads")
	b.sees("#latency-legend", "s\np99")
	stop()
	if eval[bool](b, "document.getElementById('trap') !== null") {
		t.Error("a key or a zone became markup")
	}
	b.fitsANarrowWindow()

	// The page's own node goes last.
	victim := nodes[1]
	for _, n := range nodes[1:] {
		if b.awaitMember(n) == holder.Replicas[0] || b.awaitMember(n) == holder.Replicas[1] {
			victim = n
		}
	}
	b.must(server.CloseCluster(victim.Server))
	b.sees("#health", "Serving, with 1 node down", victim.Addr()+") is down", "short of a replica", "3 of 4")
	b.sees("#zones [data-tone=bad]", victim.Addr(), "down")
	b.paints("#map", "state-2")
	b.must(server.CloseCluster(nodes[1].Server, nodes[2].Server, nodes[3].Server))
	b.sees("#health", "No shard is available")
	b.paints("#map", "state-3")
	b.must(server.CloseCluster(nodes[0].Server))
	b.sees("#health", "is not answering", "What follows is from")
}

func TestPageTellsWhoCallsAndWhere(t *testing.T) {
	b := newRig(t).browser()
	_, db := b.zonedCluster("")
	b.sees("#top-prefixes", "No calls")
	b.keepBusy(db, []string{"small/a/", "small/b/"}, 2)
	const first = "#top-prefixes > :nth-child(2)"
	b.sees(first, "small/")
	b.click("#top-by-choice [value=bytes]")
	for range 256 { // Keys are sampled, so a single write may well be missed.
		_, err := db.Put(b.ctx, "large/one/k", make([]byte, 16<<10))
		b.must(err)
	}
	b.sees(first, "large/", "KiB")
	b.click("#top-by-choice [value=calls]")
	b.click("#top-depth-choice [value='2']")
	b.sees(first, "small/a/")
	b.click("#top-addresses-choice [value=connections]")
	b.sees("#top-addresses", ":")
	b.picture("callers")
	b.fitsANarrowWindow()
}

func TestPageZoomsIntoTenThousandShards(t *testing.T) {
	b := newRig(t).browser()
	_, db := b.zonedCluster("")
	b.must(db.Admin().Split(b.ctx, numbered("user/%05d", 9999)...))
	b.sees("#extent", "10,000 shards in key order")
	b.paints("#map", "idle")
	// However quickly the first half of a double click is answered, the second does nothing.
	x, y := b.point("#map", 0.5, 0.5)
	b.clickAt(x, y, 1)
	b.sees("#zoomed", "625 shards, from user/0")
	b.clickAt(x, y, 2)
	x, y = b.point("#zoom-out", 0.5, 0.5)
	b.clickAt(x, y, 2)
	b.click("#map")
	b.sees("#zoomed", "50 shards")
	b.click("#zoom-out")
	b.sees("#zoomed", "625 shards")
	b.enterKey("user/07777/name")
	b.sees("#found", "belongs to shard")
	b.sees("#zoomed", "50 shards, from user/0775")
	b.paints("#map", "ink")
	b.isLegible()
	b.picture("found")
	b.enterKey(`"user/0\7"`)
	b.sees("#found", "not a key in quotes")
	b.click("#zoom-out")
	b.click("#colouring [value=health]")
	b.paints("#map", "state-0")
	b.fitsANarrowWindow()
	b.sees("#extent", "to a cell")
	b.point("#map", 0.5, 0.5)
	b.sees("#tip", " shards\n", "user/0")
}

func TestPageOnAPhone(t *testing.T) {
	b := newRig(t).browser()
	_, db := b.zonedCluster("")
	stem := strings.Repeat("tenants/acme/", 20)
	keys := []string{stem + "carts/" + stem, stem + "orders/" + stem}
	b.must(db.Admin().Split(b.ctx, keys...))
	b.keepBusy(db, keys, 2)
	b.fitsANarrowWindow()
	b.do("Emulation.setTouchEmulationEnabled", params{"enabled": true})
	b.sees("#busiest", "carts/", "orders/")
	b.awaitTrue(`[...document.querySelectorAll("#busiest .key")].every(key => key.scrollWidth <= key.clientWidth)`)

	const dismissed = `document.querySelector("#tip").hidden`
	b.tap("#map")
	b.sees("#tip", "Shard")
	b.tap("#headline")
	b.awaitTrue(dismissed)
	b.tap("#map")
	b.sees("#tip", "Shard")
	eval[struct{}](b, "scrollBy(0, 600)")
	b.awaitTrue(dismissed)
	b.picture("phone")
}
