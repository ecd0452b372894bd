package server

import (
	"context"
	"fmt"
	"net/http"
	"net/http/pprof"
	"net/netip"
)

func (s standing) routes(watching monitors) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", probe(s.healthy))
	mux.Handle("GET /readyz", probe(s.ready))
	mux.Handle("GET /metrics", watching.metrics)
	mux.Handle("GET /{$}", loopbackOnly(watching.page.ServeHTTP))
	mux.Handle("GET /status/", loopbackOnly(watching.page.ServeHTTP))
	mux.Handle("/debug/pprof/", loopbackOnly(pprof.Index))
	mux.Handle("/debug/pprof/profile", loopbackOnly(pprof.Profile))
	mux.Handle("/debug/pprof/symbol", loopbackOnly(pprof.Symbol))
	mux.Handle("/debug/pprof/trace", loopbackOnly(pprof.Trace))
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

func loopbackOnly(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if caller, err := netip.ParseAddrPort(r.RemoteAddr); err != nil || !caller.Addr().IsLoopback() {
			http.Error(w, "profiles are served only to the node's own machine, over loopback", http.StatusForbidden)
			return
		}
		handle(w, r)
	}
}
