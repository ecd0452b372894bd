// Package statuspage serves the page that shows a cluster's state in a browser.
//
//	/                 the page, whose scripts and styles are under /status/
//	/status/report    all that it shows, for one stretch of the key space
//	/status/shards    the details of one cell of its map
//	/status/top       who calls, and on which keys
//
// All viewers share one survey, which is taken only while somebody looks, and the less often the more shards there are.
//
// overview.go prepares a survey, keymap.go draws the map of the key space from it, and history.go gathers the traffic
// charts. top.go has the callers. keytext.go shows keys as text, or takes them out for viewers who may not see them.
package statuspage

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/survey"
	"github.com/shardd/shardd/internal/version"
)

const (
	// A survey is reused for minKeep, or for keepPerShard times the number of shards if that is longer: 15 s at 100,000.
	minKeep      = 1500 * time.Millisecond
	keepPerShard = 150 * time.Microsecond

	// policy lets the page load nothing but its own files, and lets no string become markup.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

//go:embed assets
var assets embed.FS

// Config is the node that serves the page.
type Config struct {
	Book *peer.AddressBook
	Pool *peer.Pool
	// Waiting says why the node is not yet a member of a cluster, or is empty if it is.
	Waiting func() string
	// Chart takes a survey.
	Chart func(context.Context) (survey.Chart, error)
	// Top asks all members who has called them.
	Top func(context.Context, *api.TopRequest) (*api.TopResponse, error)
	// HidesKeys picks out the viewers who may see no key, nor find out which shard holds one.
	HidesKeys func(*http.Request) bool
}

// page serves the JSON that the page's scripts fetch. Each memo shares one result among all viewers.
type page struct {
	Config
	// surveys gives nil once the node is stopping.
	surveys *flow.Memo[*surveyed]
	traffic *flow.Memo[traffic]
	tops    tops
}

// Handler serves the page. Its surveys end with ctx.
func Handler(ctx context.Context, cfg Config) http.Handler {
	p := &page{Config: cfg, tops: newTops(ctx, cfg.Top)}
	p.surveys = flow.NewMemo(func() (*surveyed, time.Duration) {
		chart, err := cfg.Chart(ctx)
		if err != nil {
			return nil, 0
		}
		found := prepare(chart)
		found.keyless = sync.OnceValue(func() *surveyed {
			keyless := prepare(withoutKeys(chart))
			keyless.at = found.at
			return keyless
		})
		return found, max(minKeep, time.Duration(len(chart.Segments))*keepPerShard)
	})
	history := newHistory()
	go history.noteRetirements(ctx, cfg.Book)
	p.traffic = flow.NewMemo(func() (traffic, time.Duration) { return history.refresh(ctx, cfg.Book.View(), cfg.Pool), minKeep })

	mux := http.NewServeMux()
	mux.HandleFunc("GET /status/report", p.serveReport)
	mux.HandleFunc("GET /status/shards", p.serveShards)
	mux.HandleFunc("GET /status/top", p.serveTop)
	mux.HandleFunc("GET /status/{file}", serveAsset)
	mux.HandleFunc("GET /{$}", serveAsset)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func serveAsset(w http.ResponseWriter, r *http.Request) {
	http.ServeFileFS(w, r, assets, "assets/"+cmp.Or(r.PathValue("file"), "index.html"))
}

// report is all that the page shows.
type report struct {
	Cluster string `json:"cluster"`
	Node    string `json:"node,omitempty"`
	Address string `json:"address"`
	Version string `json:"version"`
	// Waiting says why the node is not a member yet. If it is set, the fields below are not.
	Waiting string `json:"waiting,omitempty"`
	// AgeMs is the age of the survey.
	AgeMs    int64     `json:"age_ms"`
	Overview *overview `json:"overview,omitempty"`
	Map      *keyMap   `json:"map,omitempty"`
	Traffic  traffic   `json:"traffic,omitzero"`
}

func (p *page) serveReport(w http.ResponseWriter, r *http.Request) {
	waiting, self := p.Waiting(), p.Book.View().Self
	answer := report{Cluster: meta.Legible(self.ClusterName), Address: meta.Legible(self.Address), Version: version.String(), Waiting: waiting}
	if waiting == "" {
		found := p.survey(w, r)
		if found == nil {
			return
		}
		answer.Traffic, _ = p.traffic.Get(r.Context()) // It fails only for a viewer that has left.
		answer.Node = meta.NodeID(self.Node).String()
		answer.AgeMs = time.Since(found.at).Milliseconds()
		answer.Overview = &found.overview
		answer.Map = found.draw(p.viewportOf(r))
	}
	respond(w, answer)
}

func (p *page) serveShards(w http.ResponseWriter, r *http.Request) {
	if waiting := p.Waiting(); waiting != "" {
		http.Error(w, waiting, http.StatusServiceUnavailable)
	} else if found := p.survey(w, r); found != nil {
		respond(w, found.describe(p.viewportOf(r)))
	}
}

// survey gives the shared survey, as this viewer may see it. If there is none, it answers the request and returns nil.
func (p *page) survey(w http.ResponseWriter, r *http.Request) *surveyed {
	found, _ := p.surveys.Get(r.Context())
	if found == nil {
		http.Error(w, "the node is stopping", http.StatusServiceUnavailable)
	} else if p.HidesKeys(r) {
		return found.keyless()
	}
	return found
}

// viewportOf reads what a viewer asks to see, without the search for a key if they may see no keys. A number that is
// missing or malformed counts as 0, which asks for the default.
func (p *page) viewportOf(r *http.Request) viewport {
	query := r.URL.Query()
	number := func(name string) int {
		n, _ := strconv.Atoi(query.Get(name))
		return max(n, 0)
	}
	v := viewport{from: number("from"), count: number("count"), cells: number("cells"), bySize: query.Get("by") == "size"}
	if p.HidesKeys(r) {
		v.mayNotFind = query.Get("key") != ""
	} else {
		v.key = query.Get("key")
	}
	return v
}

func respond[T report | stretch | callers](w http.ResponseWriter, answer T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer)
}
