package access

import (
	"net/http"
	"net/netip"

	"github.com/shardd/shardd/internal/certs"
)

// AdminsOnly guards a page that shows keys or memory. The node's own machine needs no certificate.
func (g *Gate) AdminsOnly(page http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := g.maySee(r); err != nil {
			http.Error(w, "beyond loopback this page needs an admin's certificate, over https: "+err.Error(), http.StatusForbidden)
			return
		}
		page.ServeHTTP(w, r)
	})
}

func (g *Gate) maySee(r *http.Request) error {
	if from, err := netip.ParseAddrPort(r.RemoteAddr); err == nil && from.Addr().IsLoopback() {
		return nil
	}
	caller := certs.WebCaller(r)
	if caller.Err != nil {
		return caller.Err
	}
	held := g.rightsOf(caller.User)
	return held.onCluster()
}
