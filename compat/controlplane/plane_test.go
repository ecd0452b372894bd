package controlplane

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/shardd/shardd/compat/internal/rig"
	"github.com/shardd/shardd/internal/test/expect"
)

// podsPerMachine is the room on each of the made-up machines.
const podsPerMachine = 100

// startPlane runs a control plane on a store, which it has compacted every few seconds. There is no kubelet: pods
// are scheduled to machines that exist only as objects.
func startPlane(t *testing.T, store *rig.Store, machines int) *api {
	dir, ports, token := t.TempDir(), rig.Ports(t), rand.Text()
	write := func(name, content string) string {
		path := filepath.Join(dir, name)
		expect.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	key := x509.MarshalPKCS1PrivateKey(expect.Must(rsa.GenerateKey(rand.Reader, 2048)))
	keyFile := write("accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: key})))
	a := &api{url: "https://" + ports.Address(0), token: token}
	server := rig.Background(t, "kube-apiserver",
		"--etcd-servers", strings.Join(store.URLs(), ","), "--etcd-compaction-interval=3s",
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port", strconv.Itoa(ports.Port(0)), "--cert-dir", dir,
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
		"--service-account-issuer", a.url, "--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile,
		"--token-auth-file", write("tokens", token+",admin,1,system:masters"), "--disable-admission-plugins=TaintNodesByCondition")
	certificate := filepath.Join(dir, "apiserver.crt")
	rig.Await(t, func() error {
		if server.Exited() {
			t.Fatal("kube-apiserver has stopped")
		}
		text, err := os.ReadFile(certificate)
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM(text) {
			return errors.Join(errors.New("there is no certificate"), err)
		}
		a.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
		return a.do(t.Context(), http.MethodGet, "/readyz", "", nil)
	})

	config := write("kubeconfig", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": %q}}],
		"users": [{"name": "test", "user": {"token": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}`, a.url, certificate, token))
	common := []string{"--kubeconfig", config, "--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=200"}
	rig.Background(t, "kube-controller-manager", append(common, "--controllers=deployment,replicaset,serviceaccount,garbagecollector")...)
	rig.Background(t, "kube-scheduler", common...)

	for i := range machines {
		expect.NoError(t, a.do(t.Context(), http.MethodPost, "/api/v1/nodes", fmt.Sprintf(`{"metadata": {"name": "machine-%d"},
			"status": {"capacity": {"cpu": "8", "memory": "8Gi", "pods": "%d"}}}`, i, podsPerMachine), nil))
	}
	rig.Await(t, func() error {
		return a.do(t.Context(), http.MethodGet, "/api/v1/namespaces/default/serviceaccounts/default", "", nil)
	})
	return a
}
