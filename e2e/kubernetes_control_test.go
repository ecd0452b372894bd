//go:build kubernetes && linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// apiAddress is the site's own address on its bridge.
const apiAddress = "10.0.0.254"

// startControlPlane runs a real API server on a site, with the controllers that make pods, and no scheduler or kubelet.
// It gives a terminal with helm, kubectl and shardctl, in a directory like an unpacked release.
func startControlPlane(t *testing.T, s *site) *terminal {
	dir := filepath.Join(siteDir, "control")
	s.outside.run(fmt.Sprintf("ip link set lo up; mkdir %[1]q; cp -R deploy %[1]q", dir))
	term := openTerminal(t, dir, []string{"PATH=" + binDir + ":" + os.Getenv("PATH"), "HOME=" + dir, "KUBECONFIG=" + dir + "/kubeconfig"}, "bash")
	term.run(fmt.Sprintf(`address=%s
		openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:$address -keyout api.key -out api.crt
		echo secret,admin,1,system:masters >tokens
		kubectl config set-cluster site --server https://$address:6443 --certificate-authority api.crt
		kubectl config set-credentials admin --token secret
		kubectl config set-context site --cluster site --user admin --namespace default
		kubectl config use-context site

		# Their data goes with the site, so they need no orderly stop.
		trap 'kill -KILL $(jobs -p)' EXIT
		etcd --data-dir etcd >etcd.log 2>&1 &
		kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $address --advertise-address $address \
			--tls-cert-file api.crt --tls-private-key-file api.key --token-auth-file tokens --authorization-mode RBAC \
			--service-account-issuer https://site --service-account-key-file api.crt --service-account-signing-key-file api.key \
			--service-cluster-ip-range 10.96.0.0/24 >api.log 2>&1 &
		api=$!
		until kubectl get --raw /readyz >/dev/null 2>&1; do kill -0 $api || { tail api.log >&2; exit 1; }; sleep 0.5; done
		kube-controller-manager --kubeconfig kubeconfig --root-ca-file api.crt --leader-elect=false --secure-port 0 \
			--controllers statefulset,job,serviceaccount,root-ca-cert-publisher >controllers.log 2>&1 &
		until kubectl get serviceaccount default >/dev/null 2>&1; do sleep 0.5; done
		kubectl label namespace default pod-security.kubernetes.io/{enforce,warn}=restricted`, apiAddress))
	return term
}
