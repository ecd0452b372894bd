package server

import (
	"context"
	"fmt"
	"net/http"

	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/monitor/metrics"
	"github.com/shardd/shardd/internal/monitor/profiles"
	"github.com/shardd/shardd/internal/monitor/statuspage"
	"github.com/shardd/shardd/internal/monitor/survey"
)

// routes is the handler of the HTTP port: the probes, the metrics, the status page and the profiles.
func (s *Server) routes(ctx context.Context, gate *auth.Gate, surveyor *survey.Surveyor) http.Handler {
	page := gate.AdminsAndLoopback(statuspage.Handler(ctx, statuspage.Config{
		Book: s.book, Pool: s.pool, Chart: surveyor.Chart, HidesKeys: auth.HidesKeys,
		Waiting: func() string {
			_, err := s.bootstrap.RequireConn()
			return status.Convert(err).Message()
		},
	}))
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", probe(s.healthy))
	mux.Handle("GET /readyz", probe(s.ready))
	mux.Handle("GET /metrics", metrics.Handler(ctx, metrics.Sources{
		Requests: s.batchAPI.Requests, Work: s.work, Book: s.book, Pool: s.pool, Inbox: s.inbox, Engine: s.gauge, Certs: s.certs,
		Disk: s.engine.MeasureDisk,
	}))
	mux.Handle("GET /{$}", page)
	mux.Handle("GET /status/", page)
	mux.Handle(profiles.Path, gate.AdminsOnly(profiles.Handler()))
	return mux
}

// probe answers 200 if check passes, and otherwise 503 with the reason.
func probe(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := check(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
