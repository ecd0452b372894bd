package access

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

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
	from, err := netip.ParseAddrPort(r.RemoteAddr)
	local := err == nil && from.Addr().IsLoopback()
	if local && isOwnName(r.Host) {
		return nil
	}
	caller := certs.WebCaller(r)
	switch {
	case caller.Err != nil && local:
		return fmt.Errorf("the name %q counts as beyond loopback; on this machine, use localhost or an IP address", r.Host)
	case caller.Err != nil:
		return caller.Err
	}
	held := g.rightsOf(caller.User)
	return held.onCluster()
}

// isOwnName holds for a host that no web site can have. Any other may have been pointed at loopback by its owner, whose
// scripts in a browser on this machine could then read the page (DNS rebinding).
func isOwnName(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	_, err := netip.ParseAddr(name)
	return err == nil || strings.EqualFold(name, "localhost")
}
