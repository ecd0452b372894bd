package server_test

import (
	"net/http"
	"strings"
	"testing"

	"go.uber.org/zap"
	"google.golang.org/grpc/health/grpc_health_v1"
)

func (r *rig) wantHTTP(n *node, path string, want int) {
	r.Helper()
	if code, body := r.fetch(n, path); code != want {
		r.Errorf("%s answered %d %q, want %d", path, code, body, want)
	}
}

func (r *rig) serving(n *node) bool {
	r.Helper()
	response, err := grpc_health_v1.NewHealthClient(r.plain(n)).Check(r.ctx, &grpc_health_v1.HealthCheckRequest{})
	r.must(err)
	return response.Status == grpc_health_v1.HealthCheckResponse_SERVING
}

func TestHealthEndpointsBeforeAndAfterInit(t *testing.T) {
	r := newShortRig(t)
	n := r.start(r.config())
	for _, path := range []string{"/healthz", "/readyz", "/debug/pprof/heap"} {
		r.wantHTTP(n, path, http.StatusOK)
	}
	if r.serving(n) {
		t.Error("the gRPC health service says SERVING before init")
	}
	_, err := r.dial(n).Admin().Init(r.ctx, 1, nil)
	r.must(err)
	r.await("the node is SERVING", func() bool { return r.serving(n) })
	r.wantHTTP(n, "/healthz", http.StatusOK)
	r.wantHTTP(n, "/readyz", http.StatusOK)
	if warnings := n.logged().FilterLevelExact(zap.WarnLevel).All(); len(warnings) > 0 {
		t.Errorf("a healthy node warned: %v", warnings)
	}
}

func TestRestartedNodeIsReadyOnlyOnceItHasLeaders(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(3, 3)
	for _, n := range nodes {
		r.must(n.Close())
	}
	alone := r.restart(nodes[0], nodes[0].Addr())
	r.wantHTTP(alone, "/healthz", http.StatusOK)
	r.wantHTTP(alone, "/readyz", http.StatusServiceUnavailable)
	status, err := r.dial(alone).Admin().Status(r.ctx)
	if r.must(err); status.Healthy || status.Unavailable != 1 || !status.CutOff || !strings.Contains(status.Problems[1], nodes[1].Addr()) {
		t.Errorf("with two of three nodes down the status is %+v", status)
	}

	r.restart(nodes[1], nodes[1].Addr())
	r.awaitReady(alone)
}
