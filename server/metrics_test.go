package server_test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/server"
)

// scrape adds up some nodes' metrics by series, such as `shardd_calls_total{kind="get"}`.
func (r *rig) scrape(nodes ...*node) map[string]float64 {
	r.Helper()
	sums := map[string]float64{}
	for _, n := range nodes {
		code, body := r.fetch(n, "/metrics")
		if code != http.StatusOK {
			r.Fatalf("/metrics answered %d %q", code, body)
		}
		for line := range strings.Lines(body) {
			if cut := strings.LastIndexByte(line, ' '); line[0] != '#' {
				value, err := strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
				r.must(err)
				sums[line[:cut]] += value
			}
		}
	}
	return sums
}

// awaitMetrics waits until the nodes' series add up to the wanted values.
func (r *rig) awaitMetrics(nodes []*node, want map[string]float64) {
	r.Helper()
	for series, value := range want {
		r.await(fmt.Sprintf("%s is %v", series, value), func() bool {
			got, exists := r.scrape(nodes...)[series]
			return exists && got == value
		})
	}
}

// news takes what a node has logged since it was last asked, apart from the audit log, which tells of callers.
func (n *node) news() (messages []string) {
	for _, entry := range n.logged().TakeAll() {
		if entry.LoggerName != "audit" {
			messages = append(messages, entry.Message)
		}
	}
	return messages
}

// steadyCluster takes no node for dead just because the machine is busy.
func (r *rig) steadyCluster(count int) ([]*node, *client.Client) {
	nodes := r.cluster(count, 3)
	db := r.dial(nodes[0])
	r.must(db.Admin().Set(r.ctx, "failure-timeout", "4s"))
	r.awaitHealthy(nodes[0], count)
	r.awaitMetrics(nodes, map[string]float64{"shardd_peers_down": 0, "shardd_replicas_leaderless": 0})
	for _, n := range nodes {
		n.news()
	}
	return nodes, db
}

func TestRoutineWorkIsCountedAndNotLogged(t *testing.T) {
	r := newRig(t)
	nodes, db := r.steadyCluster(4)
	const callers, rounds = 16, 20
	var calling sync.WaitGroup
	for caller := range callers {
		calling.Go(func() {
			for round := range rounds {
				key := fmt.Sprint(caller, "/", round)
				_, err := db.Put(r.ctx, key, []byte("value"))
				for i := 0; i < 2 && err == nil; i++ {
					_, err = db.Get(r.ctx, key)
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	calling.Wait()
	before := r.scrape(nodes...)
	// A call that had to be resent is answered twice.
	if writes, gets := before[`shardd_calls_total{kind="write"}`], before[`shardd_calls_total{kind="get"}`]; writes < callers*rounds ||
		writes >= 2*callers*rounds || gets < 2*callers*rounds || gets >= 4*callers*rounds {
		t.Errorf("%d puts and twice as many gets were counted as %v and %v", callers*rounds, writes, gets)
	}
	for _, series := range []string{
		`shardd_request_duration_seconds_sum{kind="write"}`, "shardd_sync_duration_seconds_sum", "shardd_loop_busy_seconds_total",
		"shardd_replica_bytes", "shardd_engine_written_bytes_total", "shardd_peer_sent_bytes_total",
	} {
		if before[series] <= 0 {
			t.Errorf("%s is %v after that work", series, before[series])
		}
	}

	r.must(db.Admin().Check(r.ctx, func(client.ShardCheck) {}))
	if checks := r.scrape(nodes...)["shardd_checks_total"]; checks < 1 {
		t.Errorf("%v checks are counted after one", checks)
	}
	r.must(db.Admin().Split(r.ctx, numbered("k%03d", 200)...))
	r.must(db.Admin().Merge(r.ctx, "k200"))
	shard, err := db.Admin().Locate(r.ctx, "0")
	r.must(err)
	r.must(db.Admin().Move(r.ctx, shard.ID, shard.Replicas[0], 4))
	r.awaitMetrics(nodes, map[string]float64{
		"shardd_checks_differed_total": 0, "shardd_disk_full": 0,
		"shardd_splits_total": 200, "shardd_merges_total": 1, "shardd_moves_total": 1, "shardd_snapshots_installed_total": 1,
		"shardd_leaders": 201, "shardd_replicas": 3 * 201, "shardd_shards_under_replicated": 0, "shardd_shards_moving": 0, "shardd_healthy": 4,
	})
	if after := r.scrape(nodes...); len(after) != len(before) {
		t.Errorf("there are %d series with 200 shards, and were %d with one", len(after), len(before))
	}
	for i, n := range nodes {
		if news := n.news(); len(news) > 0 {
			t.Errorf("n%d of a healthy cluster logged %q", i+1, news)
		}
	}
}

func numbered(format string, count int) (keys []string) {
	for i := range count {
		keys = append(keys, fmt.Sprintf(format, i+1))
	}
	return keys
}

func TestANodeThatFailsAndReturnsIsLoggedOnceEachWay(t *testing.T) {
	r := newRig(t)
	nodes, db := r.steadyCluster(3)
	r.must(db.Admin().Split(r.ctx, numbered("k%02d", 30)...))
	r.must(server.CloseCluster(nodes[2].Server))
	r.awaitMetrics(nodes[:2], map[string]float64{"shardd_peers_down": 2, "shardd_shards_under_replicated": 32})
	r.put(nodes[0], "k07", "written meanwhile")
	nodes[2] = r.restart(nodes[2], nodes[2].Addr())
	r.awaitMetrics(nodes, map[string]float64{"shardd_peers_down": 0, "shardd_shards_under_replicated": 0})
	r.awaitHealthy(nodes[0], 3)
	for _, n := range nodes[:2] {
		r.awaitLog(n, "n3 is back")
		if news := n.news(); len(news) != 2 || !strings.HasPrefix(news[0], "n3 is down") {
			t.Errorf("a node logged %q, want that n3 is down and then that it is back", news)
		}
	}

	r.must(server.CloseCluster(nodes[1].Server, nodes[2].Server))
	r.awaitMetrics(nodes[:1], map[string]float64{"shardd_replicas_leaderless": 32, "shardd_leaders": 0})
}

var (
	metricName = regexp.MustCompile(`\b((?:shardd|go|process)_[a-z0-9_]+)(\{[^}]*\})?`)
	// labelMatcher also finds one in JSON, where its quotes are escaped.
	labelMatcher = regexp.MustCompile(`(kind|reason)(?:=|=~|!=|!~)\\?"([a-z_|]+)\\?"`)
)

func TestEveryMetricThatIsNamedExists(t *testing.T) {
	r := newRig(t)
	n := r.start(r.config())
	r.awaitMetrics([]*node{n}, map[string]float64{"shardd_member": 0, "shardd_healthy": 1})
	_, err := r.dial(n).Admin().Init(r.ctx, 1, nil)
	r.must(err)
	all := slices.Collect(maps.Keys(r.scrape(n)))
	exists := func(name, label string) bool {
		return slices.ContainsFunc(all, func(series string) bool {
			return (series == name || strings.HasPrefix(series, name+"{")) && strings.Contains(series, label)
		})
	}

	const manual = "../docs/monitoring.md"
	texts := map[string]string{}
	for _, path := range []string{"../deploy/monitoring/alerts.yml", "../deploy/monitoring/dashboard.json", manual} {
		text, err := os.ReadFile(path)
		r.must(err)
		texts[path] = string(text)
		named := metricName.FindAllStringSubmatch(string(text), -1)
		if len(named) < 10 {
			t.Errorf("%s names only %d metrics", path, len(named))
		}
		for _, match := range named {
			name := match[1]
			if !exists(name, "") && (path != manual || !exists(name+"_bucket", "")) {
				t.Errorf("%s names %s, which no node has", filepath.Base(path), name)
			}
			for _, matcher := range labelMatcher.FindAllStringSubmatch(match[2], -1) {
				for value := range strings.SplitSeq(matcher[2], "|") {
					if !exists(name, fmt.Sprintf("%s=%q", matcher[1], value)) {
						t.Errorf("%s names %s with the %s %s, which no node has", filepath.Base(path), name, matcher[1], value)
					}
				}
			}
		}
	}

	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(texts["../deploy/monitoring/alerts.yml"], -1) {
		if !strings.Contains(texts[manual], "`"+alert[1]+"`") {
			t.Errorf("the manual does not say what to do about %s", alert[1])
		}
	}
	for _, series := range all {
		name := regexp.MustCompile(`(_bucket|_sum|_count)?(\{.*)?$`).ReplaceAllString(series, "")
		if strings.HasPrefix(name, "shardd_") && !strings.Contains(texts[manual], name) {
			t.Errorf("the manual does not list %s", name)
		}
	}
}
