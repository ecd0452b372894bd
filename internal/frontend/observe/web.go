package observe

import (
	"net/http"

	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/monitor/activity"
)

// LogWebRefusal logs the refusal of a request to the HTTP port.
func (o *Observer) LogWebRefusal(r *http.Request, reason string) {
	o.Log.Refused(auth.WebCallerOf(r), r.Method+" "+r.URL.Path, reason)
}

// LogStranger logs the refusal of an HTTP request to the gRPC port, whose caller has no valid certificate.
func (o *Observer) LogStranger(r *http.Request, caller certs.Caller) {
	o.Log.Refused(activity.Caller{User: caller.Claimed, Address: r.RemoteAddr}, r.Method+" "+r.URL.Path, caller.Err.Error())
}

// Administrative logs each request for a page as an administrative call.
func (o *Observer) Administrative(page http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.Log.Administered(auth.WebCallerOf(r), activity.AdminCall{Name: r.Method + " " + r.URL.Path, Arguments: r.URL.RawQuery})
		page.ServeHTTP(w, r)
	})
}
