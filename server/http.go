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

func (s readiness) routes(m monitors, gate *auth.Gate) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", probe(s.healthy))
	mux.Handle("GET /readyz", probe(s.ready))
	mux.Handle("GET /metrics", m.metrics)
	mux.Handle("GET /{$}", gate.AdminsAndLoopback(m.page))
	mux.Handle("GET /status/", gate.AdminsAndLoopback(m.page))
	mux.Handle(profiles.Path, gate.AdminsOnly(profiles.Handler()))
	return mux
}

func probe(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := check(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

// monitors is what shows people and Prometheus how the cluster does.
type monitors struct {
	metrics, page http.Handler
	recorder      *metrics.Recorder
}

func (s *Server) startMonitors(ctx context.Context, self readiness, surveyor *survey.Surveyor) monitors {
	recorder := metrics.NewRecorder(s.exchange.Requests, s.book.View().Self.Incarnation > 1)
	s.running.Go(func() { recorder.Run(ctx) })
	return monitors{
		recorder: recorder,
		metrics: metrics.Handler(ctx, metrics.Sources{
			Requests: s.exchange.Requests, Work: s.work, Book: s.book, Pool: s.pool, Inbox: s.inbox, Engine: s.gauge, Certs: s.certs,
			Disk: s.engine.MeasureDisk,
		}),
		page: statuspage.Handler(ctx, statuspage.Config{
			Book: s.book, Pool: s.pool, Chart: surveyor.Chart, HidesKeys: auth.HidesKeys,
			Waiting: func() string {
				_, err := self.conn()
				return status.Convert(err).Message()
			},
		}),
	}
}
