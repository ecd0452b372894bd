package etcdapi

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/kv"
)

// Pages serves what etcd has on its port beside its API: /version and /health.
func (f *Front) Pages() http.Handler {
	pages := http.NewServeMux()
	pages.HandleFunc("GET /version", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, map[string]string{"etcdserver": etcdVersion, "etcdcluster": etcdVersion, "storage": etcdVersion})
	})
	pages.HandleFunc("GET /health", func(w http.ResponseWriter, r *http.Request) {
		code, health, reason := http.StatusOK, "true", f.illness(r)
		if reason != "" {
			code, health = http.StatusServiceUnavailable, "false"
		}
		writeJSON(w, code, map[string]string{"health": health, "reason": reason})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := f.checkKind(); err != nil {
			http.Error(w, status.Convert(err).Message(), http.StatusBadRequest)
			return
		}
		pages.ServeHTTP(w, r)
	})
}

// illness says why the node is not healthy, in etcd's words where it has some, or is empty. As in etcd, the query may
// exclude the alarm, and with serializable ask only about the node itself.
func (f *Front) illness(r *http.Request) (reason string) {
	ctx, cancel := context.WithTimeout(r.Context(), statusPatience)
	defer cancel()
	query := r.URL.Query()
	_, err := once(ctx, f, func(ctx context.Context, cluster *kv.Conn) (*struct{}, error) {
		if query.Get("serializable") != "true" {
			if _, err := cluster.EtcdHistory(ctx); err != nil {
				reason = "RAFT NO LEADER"
				return nil, err
			}
		}
		// A survey that is slow to end, because another node hangs, says nothing against this one.
		if found, _ := f.roll(ctx); len(found.alarms()) > 0 && !slices.Contains(query["exclude"], pb.AlarmType_NOSPACE.String()) {
			reason = "ALARM NOSPACE"
		}
		return &struct{}{}, nil
	})
	if reason == "" {
		return status.Convert(err).Message()
	}
	return reason
}

func writeJSON(w http.ResponseWriter, code int, object map[string]string) {
	encoded, _ := json.Marshal(object) // Strings always encode.
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_, _ = w.Write(encoded)
}
