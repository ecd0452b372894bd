//go:build browser

package server_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/processes"
	"github.com/shardd/shardd/server"
)

// homeWithCertificates makes a home directory in which Chromium trusts the cluster's authority, and has the certificate
// of a user, if one is given. It imports that as the manual says.
func (r *rig) homeWithCertificates(user string) string {
	r.Helper()
	home := r.TempDir()
	script := `mkdir -p .pki/nssdb
		certutil -d sql:.pki/nssdb -N --empty-password
		certutil -d sql:.pki/nssdb -A -n shardd -t C,, -i "$1/ca.crt"
		if [ -n "$2" ]; then
			openssl pkcs12 -export -in "$1/$2/tls.crt" -inkey "$1/$2/tls.key" -passout pass:choose-one -out user.p12
			pk12util -d sql:.pki/nssdb -i user.p12 -W choose-one
		fi`
	cmd := exec.CommandContext(r.ctx, "sh", "-ec", script, "sh", r.certs, user)
	cmd.Dir = home
	if output, err := cmd.CombinedOutput(); err != nil {
		r.Fatalf("%v: %s; this needs openssl, and certutil and pk12util from NSS", err, output)
	}
	// This stands for the choice that a person would make in a dialogue.
	const choice = `{"profile": {"content_settings": {"exceptions": {"auto_select_certificate": {"*,*": {"setting": {"filters": [{}]}}}}}}}`
	r.must(os.MkdirAll(filepath.Join(home, profileDir, "Default"), 0o700))
	r.must(os.WriteFile(filepath.Join(home, profileDir, "Default", "Preferences"), []byte(choice), 0o600))
	return home
}

func TestPageUnderTLSShowsKeysOnlyToAnAdmin(t *testing.T) {
	for name, viewer := range map[string]struct{ user, boundary, found string }{
		"an admin":       {"root", "secret", "belongs to shard"},
		"no certificate": {"", "(hidden)", "admin's certificate"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSecureRig(t)
			n := r.cluster(3, 3)[0]
			r.must(r.dial(n).Admin().Split(r.ctx, "secret"))
			b := r.browserAt(r.homeWithCertificates(viewer.user))
			b.window(1280, "light")
			b.do("Page.navigate", params{"url": "https://" + n.HTTPAddr() + "/"})
			b.sees("#health", "Healthy", "3 of 3")
			b.point("#map", 0.75, 0.5)
			b.sees("#tip", "From\n"+viewer.boundary)
			b.enterKey("secret/1")
			b.sees("#found", viewer.found)
		})
	}
}

func (r *rig) freeAddress() string {
	listener, err := net.Listen("tcp", ownLoopback())
	r.must(err)
	defer listener.Close()
	return listener.Addr().String()
}

func TestPageOfANodeThatIsCutOffDoesNotSpeakForTheCluster(t *testing.T) {
	b := newRig(t).browser()
	network := processes.NewNetwork(0)
	t.Cleanup(network.Close)
	var nodes []*node
	for range 3 {
		cfg := b.config(nodes...)
		cfg.Listen, cfg.Advertise = b.freeAddress(), b.freeAddress()
		b.must(network.Forward(cfg.Advertise, cfg.Listen))
		nodes = append(nodes, b.start(cfg))
	}
	_, err := b.dial(nodes[2]).Admin().Init(b.ctx, 3, nil)
	b.must(err)
	b.awaitHealthy(nodes[0], 3)
	var ends []*processes.Node
	for _, n := range nodes {
		ends = append(ends, &processes.Node{ID: b.awaitMember(n), Place: processes.Place{Address: n.Addr()}})
	}
	b.window(1280, "light")
	b.open(nodes[0])
	b.sees("#headline", "Healthy")

	network.Isolate(ends[0], ends...)
	b.put(nodes[1], "k", "the majority serves")
	b.sees("#verdict", fmt.Sprint("available through ", ends[0].ID), "may be cut off from a cluster that is still serving")
	b.sees("#zones [data-tone=bad]", "out of touch")
	b.sees("#throughput-legend", "Incomplete")
	b.sees("#figures", "Data\nunknown")
	b.lacks("#verdict", "read")
	b.picture("cut-off")
	b.open(nodes[1])
	b.sees("#health", "Serving, with 1 node down", "Every key is available", "none is spare")
	b.isLegible()

	b.open(nodes[0])
	network.Heal()
	b.sees("#headline", "Healthy")
	b.awaitTrue(`!document.querySelector("#throughput-legend").innerText.includes("Incomplete")`)
}

func TestPageOpenedAfterANodeDiedSaysWhatIsUnknown(t *testing.T) {
	b := newRig(t).browser()
	nodes := b.cluster(2, 1)
	admin := b.dial(nodes[0]).Admin()
	const boundary = "b`code`"
	b.must(admin.Split(b.ctx, boundary, "c", "d"))
	shards, err := admin.Shards(b.ctx)
	b.must(err)
	home := shards[0].Leader
	for _, shard := range shards[1:] {
		b.must(admin.Move(b.ctx, shard.ID, home, client.NodeID(3)-home))
	}
	b.must(server.CloseCluster(nodes[2-home].Server))

	b.window(1280, "light")
	b.open(nodes[home-1])
	b.sees("#health", "An unknown number of shards are unavailable", "may be cut off", "Shards\nunknown", "Data\nunknown", boundary)
	b.sees("#zones [data-tone=bad]", "Replicas\nunknown", "Data\nunknown")
	b.sees("#extent", "1 known shard and 1 range")
	b.sees("#throughput-legend", fmt.Sprint("Incomplete, without ", 3-home), "unknown")
	b.paints("#throughput", "hatch")
	b.point("#map", 0.75, 0.5)
	b.sees("#tip", "Size\nunknown")
	b.picture("unknown-shards")
}
