//go:build kubernetes && linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestTheChartMakesAClusterOnKubernetes(t *testing.T) {
	s := buildSite(t, "host0", "host1", "host2", "host3", jobHost)
	control := startControlPlane(t, s)
	k := newKubelet(s, control, map[string]string{"shardd-0": "host0", "shardd-1": "host1", "shardd-2": "host2", "shardd-3": "host3"})
	for i, zone := range []string{"a", "b", "c", "a"} {
		k.addMachine(fmt.Sprint("host", i), zone)
	}
	step(t, "dry runs", func() { dryRunChart(t, control) })

	blocks := slices.DeleteFunc(readPage(t, productionGuide).blocks, func(b block) bool { return !forKubernetes(b) })
	follow := func(heading string) {
		t.Helper()
		if len(blocks) == 0 || blocks[0].heading != heading {
			t.Fatalf("the guide's next commands are not under %q", heading)
		}
		step(t, heading, func() { control.follow(blocks[0]) })
		blocks = blocks[1:]
	}
	wantOutput := func(commands, want string) {
		t.Helper()
		if got := strings.Join(strings.Fields(control.run(commands)), " "); got != want {
			t.Errorf("%s printed %q, want %q", commands, got, want)
		}
	}
	const shardctl = "kubectl exec shardd-0 -- shardctl "
	const zones = shardctl + `nodes | awk '$4 == "live" { sub(/\..*/, "", $2); print $2 "=" $3 }' | sort`

	control.run("IMAGE=shardd:test")
	follow("Install the chart")
	k.settle(3, 1)
	follow("Install the chart")
	wantOutput(zones, "shardd-0=a shardd-1=b shardd-2=c")
	control.run(shardctl + "put greeting hello")

	// A pod comes back on its volume with another address, as after a drain.
	k.stop("shardd-1")
	k.hostOf["shardd-1"], k.hostOf["shardd-3"] = "host3", "host1"
	control.run("kubectl label --overwrite node host3 topology.kubernetes.io/zone=b")
	k.settle(3, 0)
	control.run(shardctl + "status --wait")

	const template = "kubectl get statefulset shardd --output jsonpath={.spec.template}"
	before := control.run(template)
	follow("Grow the StatefulSet")
	k.settle(4, 0)
	wantOutput(zones, "shardd-0=a shardd-1=b shardd-2=c shardd-3=b")
	if control.run(template) != before {
		t.Error("growing changed the pods' template, which restarts them all")
	}
	follow("Shrink the StatefulSet")
	k.settle(3, 0)
	wantOutput(zones, "shardd-0=a shardd-1=b shardd-2=c")
	wantOutput(shardctl+"get greeting", "hello")

	backups := siteDir + "/claims/" + control.run("kubectl get --output jsonpath={.metadata.uid} pvc shardd-backups")
	control.run("mkdir " + backups + "/{partial-failed,partial-running,backup-2001-01-0{1..7}}")
	control.run("touch --date '13 hours ago' " + backups + "/partial-failed")
	follow("Backups and upgrades")
	k.settle(3, 1)
	wantOutput("ls "+backups+" | grep partial", "partial-running")
	control.run("rmdir " + backups + "/partial-running")
	wantOutput("kubectl get job shardd-backup-now --output jsonpath={.spec.activeDeadlineSeconds}", "43200")
	wantOutput("ls "+backups+" | sed -n '1p; $='", "backup-2001-01-02 7")
	control.run("shardctl restore --verify $(ls -d " + backups + "/* | tail -n 1) | grep '1 key'")
	if len(blocks) > 0 {
		t.Errorf("%v was not followed", blocks[0])
	}
}

// dryRunChart has the API server judge the chart with several sets of values. A breach of the restricted Pod Security
// Standard is a warning, and so is a field that the server does not know.
func dryRunChart(t *testing.T, control *terminal) {
	control.run("helm lint --strict deploy/helm/shardd")
	for _, values := range []string{
		"",
		"--set zoneLabel=,onePodPerNode=false,nodes=1,replicas=1,backup.enabled=false",
		"--set nodes=9,replicas=5,storage.className=fast,backup.claim=mine,tls.nodeSecret=a,tls.adminSecret=b,nodeSelector.disk=ssd " +
			"--set 'env[0].name=SHARDD_LOG_LEVEL,env[0].value=debug,tolerations[0].operator=Exists,imagePullSecrets[0].name=registry'",
	} {
		control.run("helm template trial deploy/helm/shardd " + values +
			" | kubectl apply --dry-run=server --validate=strict --warnings-as-errors --filename -")
	}
	for values, refusal := range map[string]string{"nodes=2": "at least replicas", "replicas=2": "replicas", "backup.keep=0": "keep"} {
		if said := control.run("helm template trial deploy/helm/shardd --set " + values + " 2>&1 >/dev/null || true"); !strings.Contains(said, refusal) {
			t.Errorf("with %s helm says %q, want a refusal that mentions %q", values, said, refusal)
		}
	}
}
