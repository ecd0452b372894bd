//go:build (production || kubernetes) && linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	// siteDir holds the hosts' files. It is on a tmpfs that only this test sees, and that goes with its namespace.
	siteDir = "/run/site"
	// unpacked is where each host has the release's archive.
	unpacked = "/unpacked"
)

// site is some hosts on one bridge. Each has a network namespace, and an overlay of this machine's root file system whose
// changes go to memory. The test itself is on the bridge too, and knows the hosts' names.
type site struct {
	t *testing.T
	// outside is a terminal in the test's own namespaces, and hosts has one on each host.
	outside *terminal
	hosts   map[string]*terminal
	// addresses has each host's on the bridge.
	addresses map[string]string
}

func buildSite(t *testing.T, names ...string) *site {
	if os.Getpid() != 1 {
		t.Fatal("this test changes mounts and networks, so it needs namespaces of its own: run it with its make target")
	}
	env := []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	s := &site{t: t, hosts: map[string]*terminal{}, addresses: map[string]string{}}
	s.outside = openTerminal(t, checkout, env, "bash")
	s.outside.run(fmt.Sprintf(`site=%q shardd=%q shardctl=%q
		mount -t tmpfs tmpfs /run
		mkdir "$site"
		echo 127.0.0.1 localhost >"$site/hosts"
		mount --bind "$site/hosts" /etc/hosts
		ip link add switch up type bridge
		ip address add 10.0.0.254/24 dev switch`, siteDir, program(t, "shardd"), program(t, "shardctl")))
	t.Cleanup(func() { s.showLogs(names) })

	for i, name := range names {
		s.addresses[name] = fmt.Sprint("10.0.0.", i+1)
		s.outside.run(fmt.Sprintf(`name=%s address=%s root=%q unpacked=%q
			echo $address $name >>"$site/hosts"
			ip netns add $name
			ip link add $name up master switch type veth peer name eth0 netns $name
			ip -n $name address add $address/24 dev eth0
			ip -n $name link set eth0 up
			ip -n $name link set lo up

			mkdir "$root" "$root.changes" "$root.work"
			mount -t overlay overlay -o "lowerdir=/,upperdir=$root.changes,workdir=$root.work" "$root"
			touch "$root/dev/null"
			mount --bind /dev/null "$root/dev/null"
			mount --bind /proc "$root/proc"
			mkdir "$root$unpacked"
			cp -R "$shardd" "$shardctl" deploy "$root$unpacked"
			cp e2e/testdata/systemctl "$root"
			touch "$root/etc/hosts"
			mount --bind "$site/hosts" "$root/etc/hosts"`, name, s.addresses[name], s.path(name, "/"), unpacked))
		s.hosts[name] = openTerminal(t, "/", env, "ip", "netns", "exec", name, "chroot", s.path(name, "/"), "bash")
		s.hosts[name].run("mv /systemctl /usr/local/bin; cd " + unpacked)
	}
	return s
}

// path is where the test finds a host's file.
func (s *site) path(host string, elements ...string) string {
	return filepath.Join(siteDir, host, filepath.Join(elements...))
}

func (s *site) showLogs(hosts []string) {
	for _, host := range hosts {
		if log, err := os.ReadFile(s.path(host, "shardd.log")); err == nil && s.t.Failed() {
			s.t.Logf("the log of %s:\n%s", host, strings.TrimSpace(string(log)))
		}
	}
}

// cutOff takes a host's link off the bridge. The link stays up, so packets vanish and neither end is told.
func (s *site) cutOff(host string) { s.outside.run("ip link set " + host + " nomaster") }

func (s *site) reconnect(host string) { s.outside.run("ip link set " + host + " master switch") }

// forKubernetes picks the blocks of the production guide that are for the Helm chart.
func forKubernetes(b block) bool { return strings.HasPrefix(b.text, "# With kubectl\n") }
