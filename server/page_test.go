package server_test

import (
	"net/http"
	"testing"
)

func TestKeysAreNotShownUnderAForeignName(t *testing.T) {
	r := newRig(t)
	n := r.start(r.config())
	for host, own := range map[string]bool{
		n.HTTPAddr(): true, "localhost:7500": true, "LOCALHOST": true, "[::1]:7500": true,
		"rebound.example:7500": false, "localhost.example": false, "127.0.0.1.example:7500": false,
	} {
		for path, open := range map[string]bool{"/": false, "/status/report": false, "/status/page.js": false, "/debug/pprof/": false, "/metrics": true} {
			request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, "http://"+n.HTTPAddr()+path, nil)
			r.must(err)
			request.Host, request.Close = host, true
			response, err := http.DefaultClient.Do(request)
			r.must(err)
			r.must(response.Body.Close())
			want := http.StatusForbidden
			if own || open {
				want = http.StatusOK
			}
			if response.StatusCode != want {
				t.Errorf("%s under the name %s answered %s, want %d", path, host, response.Status, want)
			}
		}
	}
}
