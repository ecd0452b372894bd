package server

import (
	"context"
	"fmt"
	"net/http"
	"net/http/pprof"

	"github.com/shardd/shardd/internal/access"
)

func (s standing) routes(watching monitors, gate *access.Gate) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", probe(s.healthy))
	mux.Handle("GET /readyz", probe(s.ready))
	mux.Handle("GET /metrics", watching.metrics)
	mux.Handle("GET /{$}", gate.AdminsOnly(watching.page))
	mux.Handle("GET /status/", gate.AdminsOnly(watching.page))
	mux.Handle("/debug/pprof/", gate.AdminsOnly(http.HandlerFunc(pprof.Index)))
	mux.Handle("/debug/pprof/profile", gate.AdminsOnly(http.HandlerFunc(pprof.Profile)))
	mux.Handle("/debug/pprof/symbol", gate.AdminsOnly(http.HandlerFunc(pprof.Symbol)))
	mux.Handle("/debug/pprof/trace", gate.AdminsOnly(http.HandlerFunc(pprof.Trace)))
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
