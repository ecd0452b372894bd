package auth

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/shardd/shardd/internal/certs"
)

// AdminsOnly protects a page that can show keys or memory. Without certificates, whoever is on the node's own machine
// counts as an admin, as they do on the node's gRPC port.
func (g *Gate) AdminsOnly(page http.Handler) http.Handler {
	if g.certs == nil {
		return g.AdminsAndLoopback(page)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := g.checkAdmin(r); err != nil {
			g.refuseWeb(w, r, "this page needs an admin's certificate, over https: "+err.Error())
			return
		}
		page.ServeHTTP(w, r)
	})
}

// AdminsAndLoopback protects a page that leaves keys out if [HidesKeys] says so. A viewer on the node's own machine needs
// no certificate.
func (g *Gate) AdminsAndLoopback(page http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		from, err := netip.ParseAddrPort(r.RemoteAddr)
		loopback := err == nil && from.Addr().IsLoopback()
		switch denial := g.checkAdmin(r); {
		case denial == nil, loopback && isOwnName(r.Host) && g.certs == nil:
			page.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), showsKeysKey{}, true)))
		case loopback && isOwnName(r.Host):
			page.ServeHTTP(w, r)
		case loopback:
			g.refuseWeb(w, r, fmt.Sprintf("the name %q counts as beyond loopback; on this machine, use localhost or an IP address, "+
				"or else an admin's certificate: %v", r.Host, denial))
		default:
			g.refuseWeb(w, r, "beyond loopback this page needs an admin's certificate, over https: "+denial.Error())
		}
	})
}

func (g *Gate) refuseWeb(w http.ResponseWriter, r *http.Request, reason string) {
	if g.WebRefused != nil {
		g.WebRefused(r, reason)
	}
	http.Error(w, reason, http.StatusForbidden)
}

type showsKeysKey struct{}

// HidesKeys reports whether a request must be answered without any key. That is so unless the gate has found an admin.
func HidesKeys(r *http.Request) bool { return r.Context().Value(showsKeysKey{}) == nil }

// checkAdmin returns nil if a request came with an admin's certificate.
func (g *Gate) checkAdmin(r *http.Request) error {
	caller := certs.WebCaller(r)
	if caller.Err != nil {
		return caller.Err
	}
	viewer := g.User(caller.User, caller.Key)
	if err := viewer.awaitLease(r.Context()); err != nil {
		return err
	}
	held := viewer.Rights()
	return held.OnCluster()
}

// isOwnName reports whether a Host header is an IP address or localhost, which no web site can have as its name. Any other
// name may have been pointed at loopback by its owner, whose scripts in a browser on this machine could then read the page
// (DNS rebinding).
func isOwnName(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	_, err := netip.ParseAddr(name)
	return err == nil || strings.EqualFold(name, "localhost")
}
