//go:build production && linux

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
)

func TestTheProductionGuideMakesAClusterThatSurvivesTheLossOfAHost(t *testing.T) {
	g := &guide{site: buildSite(t, "db1", "db2", "db3", "db4", "admin"), page: readPage(t, productionGuide), followed: map[block]bool{}}
	g.follow("1. Make the certificates")
	for host, zone := range map[string]string{"db1": "a", "db2": "b", "db3": "c"} {
		g.prepare(host, zone)
	}
	g.follow("2. Start the nodes")
	g.follow("3. Found the cluster")
	g.follow("4. Let the application in")
	g.admin("curl -fsS db1:7500/metrics | grep -x 'shardd_member 1'")

	// From here on the application writes without pause, and may see no error.
	app, err := client.Dial(testContext(t), client.Config{
		Endpoints: []string{"db1:7400", "db2:7400", "db3:7400"}, Certs: g.path("admin", unpacked, "certs/app"),
	})
	expect.NoError(t, err)
	t.Cleanup(func() { app.Close() })
	g.admin("shardctl split app/m")
	writers := startCounters(t, app, "app/a", "app/z")
	writers.awaitProgress()

	g.follow("6. Back it up")
	step(t, "cut a host off", func() { g.cutOffAndReconnect(writers) })

	// Placement would not move db1's replicas while it leads them by an operator's choice.
	g.makeLeader("db3")
	g.prepare("db4", "a")
	g.followOn("db4", g.section("2. Start the nodes")[0])
	g.follow("Add a node")
	await(t, func() error {
		if !strings.Contains(g.admin(`shardctl nodes | awk '$2 == "db4:7400" && $5 > 0'`), "live") {
			return fmt.Errorf("no shard has moved to db4:\n%s", g.admin("shardctl nodes"))
		}
		return nil
	})
	g.follow("Remove a node")
	g.follow("Replace a disk")

	upgrade := g.section("Upgrade")
	for _, host := range hostsOf(t, upgrade[0]) {
		g.followOn(host, upgrade[0])
		g.followOn("admin", upgrade[1])
	}
	writers.awaitProgress()
	writers.verify(app)
	g.admin("shardctl check")

	for _, b := range g.page.blocks {
		if !g.followed[b] && !forKubernetes(b) {
			t.Errorf("%v was not followed", b)
		}
	}
}

func (g *guide) cutOffAndReconnect(writers *counters) {
	g.makeLeader("db1")
	g.admin("shardctl put app/news old")
	g.outside.run(fmt.Sprintf("cp -R %q %q", g.path("admin", unpacked, "certs/app"), g.path("db1", unpacked, "certs")))

	g.cutOff("db1")
	writers.awaitProgress()
	g.wantOutput("shardctl get app/news", "old")
	g.admin("shardctl put app/news new")
	g.wantOutput("shardctl status || echo exit $?", "2 of 3 live", "0 unavailable", "exit 1")
	stale := g.hosts["db1"].run("shardctl --endpoints db1:7400 --certs certs/app --timeout 1s get app/news || echo exit $?")
	if stale != "exit 3\n" {
		g.t.Errorf("on the host that is cut off, a get printed %q, want only exit 3", stale)
	}
	g.reconnect("db1")
	g.admin("shardctl status --wait")

	// Now reads come from db1's replicas, and no write commits without them.
	g.makeLeader("db1")
	g.cutOff("db2")
	g.wantOutput("shardctl status || echo exit $?", "2 of 3 live", "0 unavailable", "exit 1")
	writers.awaitProgress()
	g.wantOutput("shardctl get app/news", "new")
	g.reconnect("db2")
	g.admin("shardctl status --wait")
	g.wantOutput("shardctl check", "ok, the replicas agree")
}

// makeLeader has a host lead all the application's shards.
func (g *guide) makeLeader(host string) {
	g.admin(`shards=$(shardctl shards | awk 'NR > 1 { print $1 }')
		for shard in $shards; do shardctl transfer $shard --to ` + host + `:7400; done`)
}

// guide follows the production guide on a site, and notes which blocks it has.
type guide struct {
	*site
	page     page
	followed map[block]bool
}

func (g *guide) section(heading string) []block {
	g.t.Helper()
	blocks := slices.DeleteFunc(slices.Clone(g.page.blocks), func(b block) bool { return b.heading != heading })
	if len(blocks) == 0 {
		g.t.Fatalf("%s has no commands under %q", g.page.name, heading)
	}
	return blocks
}

// follow runs each of a section's blocks on the hosts that it names.
func (g *guide) follow(heading string) {
	g.t.Helper()
	step(g.t, heading, func() {
		for _, b := range g.section(heading) {
			for _, host := range hostsOf(g.t, b) {
				g.followOn(host, b)
			}
		}
	})
}

func (g *guide) followOn(host string, b block) {
	g.t.Helper()
	g.hosts[host].follow(b)
	g.followed[b] = true
}

// prepare does for a node what the guide asks for in words.
func (g *guide) prepare(host, zone string) {
	g.outside.run(fmt.Sprintf("mkdir %[2]q; cp -R %[1]q %[2]q", g.path("admin", unpacked, "certs/node"), g.path(host, unpacked, "certs")))
	g.hosts[host].run("NAME=" + host + " ZONE=" + zone)
}

func (g *guide) admin(commands string) string {
	g.t.Helper()
	return g.hosts["admin"].run(commands)
}

func (g *guide) wantOutput(commands string, parts ...string) {
	g.t.Helper()
	outcome{T: g.t, Line: commands, Stdout: g.admin(commands)}.Shows(parts...)
}

var hostName = regexp.MustCompile(`db\d|admin`)

func hostsOf(t *testing.T, b block) []string {
	t.Helper()
	first, _, _ := strings.Cut(b.text, "\n")
	hosts := hostName.FindAllString(first, -1)
	if !strings.HasPrefix(first, "# On ") || len(hosts) == 0 {
		t.Fatalf("%v does not begin by saying where it runs", b)
	}
	return hosts
}
