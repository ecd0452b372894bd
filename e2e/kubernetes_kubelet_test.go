//go:build kubernetes && linux

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// pod is the part of the Kubernetes type that the stand-in for a kubelet acts on.
type pod struct {
	Metadata struct {
		Name   string
		Labels map[string]string
	}
	Spec struct {
		Hostname, Subdomain, ServiceAccountName string
		SecurityContext                         struct{ RunAsUser, RunAsGroup, FSGroup int }
		InitContainers, Containers              []container
		Volumes                                 []volume
	}
}

type container struct {
	Name, Image string
	Command     []string
	Env         []struct {
		Name, Value string
		ValueFrom   struct{ FieldRef struct{ FieldPath string } }
	}
	Ports []struct {
		Name          string
		ContainerPort int
	}
	VolumeMounts []struct {
		Name, MountPath string
		ReadOnly        bool
	}
	StartupProbe, LivenessProbe, ReadinessProbe struct{ HTTPGet struct{ Path, Port string } }
}

type volume struct {
	Name   string
	Secret *struct {
		SecretName  string
		DefaultMode int
	}
	PersistentVolumeClaim *struct{ ClaimName string }
	Projected             *struct{}
}

// kubelet stands in for the scheduler, the kubelets and the cluster's DNS. It runs the pods that the controllers make,
// each with its own command, environment, user and volumes, in the network namespace of one of a site's hosts.
//
// The image of shardd is a directory that holds only the two programs. For the image of tools it uses the host's files.
type kubelet struct {
	*site
	control *terminal
	// hostOf places the StatefulSet's pods. Those of Jobs go to jobHost.
	hostOf map[string]string
	// running has the StatefulSet's pods, and finished those of Jobs.
	running  map[string]*processes.Process
	finished map[string]bool
}

const (
	jobHost   = "jobs"
	imageRoot = siteDir + "/image"
)

func newKubelet(s *site, control *terminal, hostOf map[string]string) *kubelet {
	control.run(fmt.Sprintf(`install -D -t %[1]s/usr/local/bin "$(command -v shardd)" "$(command -v shardctl)"
		mkdir %[1]s/etc; touch %[1]s/etc/hosts
		kubectl() {
			if [ "$1" = exec ]; then %[2]s/pods/$2/shardd.sh "${@:4}"; else command kubectl "$@"; fi
		}`, imageRoot, siteDir))
	return &kubelet{site: s, control: control, hostOf: hostOf, running: map[string]*processes.Process{}, finished: map[string]bool{}}
}

func get[Object any](k *kubelet, arguments string) (object Object) {
	k.t.Helper()
	expect.NoError(k.t, json.Unmarshal([]byte(k.control.run("kubectl get --output json "+arguments)), &object))
	return object
}

// settle waits for the controllers to have made so many pods of each kind. It then stops those that are gone,
// starts the new nodes, runs the new Jobs to their end, and waits for the probes.
func (k *kubelet) settle(nodeCount, newJobs int) {
	var nodes, jobs []pod
	await(k.t, func() error {
		nodes, jobs = nil, nil
		for _, p := range get[struct{ Items []pod }](k, "pods").Items {
			if k.hostOf[p.Metadata.Name] != "" {
				nodes = append(nodes, p)
			} else if !k.finished[p.Metadata.Name] {
				jobs = append(jobs, p)
			}
		}
		if len(nodes) != nodeCount || len(jobs) != newJobs {
			return fmt.Errorf("there are %d nodes and %d new jobs:\n%s", len(nodes), len(jobs), k.control.run("kubectl get events"))
		}
		return nil
	})
	k.publishNames(slices.Concat(nodes, jobs))
	for name := range k.running {
		if !slices.ContainsFunc(nodes, func(p pod) bool { return p.Metadata.Name == name }) {
			k.stop(name)
		}
	}
	for _, p := range nodes {
		if k.running[p.Metadata.Name] == nil {
			k.running[p.Metadata.Name] = k.start(p)
		}
	}
	for _, p := range jobs {
		k.finish(k.start(p))
		k.finished[p.Metadata.Name] = true
	}
	for _, p := range nodes {
		k.probe(p)
	}
}

func (k *kubelet) stop(name string) {
	k.running[name].Terminate()
	delete(k.running, name)
}

func (k *kubelet) host(p pod) string {
	if host := k.hostOf[p.Metadata.Name]; host != "" {
		return host
	}
	return jobHost
}

// publishNames gives the pods that a headless Service selects the names that Kubernetes would.
func (k *kubelet) publishNames(pods []pod) {
	type service struct {
		Metadata struct{ Name string }
		Spec     struct {
			ClusterIP                string
			PublishNotReadyAddresses bool
			Selector                 map[string]string
		}
	}
	hosts := ""
	for _, s := range get[struct{ Items []service }](k, "services").Items {
		if s.Spec.ClusterIP != "None" || !s.Spec.PublishNotReadyAddresses {
			continue
		}
		for _, p := range pods {
			selected := maps.Clone(p.Metadata.Labels)
			maps.Copy(selected, s.Spec.Selector)
			if !maps.Equal(selected, p.Metadata.Labels) {
				continue
			}
			domain := s.Metadata.Name + ".default.svc.cluster.local"
			hosts += fmt.Sprintln(k.addresses[k.host(p)], domain)
			if p.Spec.Subdomain == s.Metadata.Name {
				hosts += fmt.Sprintln(k.addresses[k.host(p)], p.Spec.Hostname+"."+domain)
			}
		}
	}
	expect.NoError(k.t, os.WriteFile(filepath.Join(siteDir, "hosts"), []byte(hosts), 0o644))
}

// start runs a pod's init containers to their end, and then starts its one container.
func (k *kubelet) start(p pod) *processes.Process {
	volumes := map[string]string{}
	for _, v := range p.Spec.Volumes {
		volumes[v.Name] = k.prepare(p, v)
	}
	for _, c := range p.Spec.InitContainers {
		k.finish(k.launch(p, c, volumes))
	}
	return k.launch(p, p.Spec.Containers[0], volumes)
}

func (k *kubelet) finish(process *processes.Process) {
	k.t.Helper()
	await(k.t, func() error {
		if !process.Exited() {
			return fmt.Errorf("a container is still running:\n%s", process.LogTail())
		}
		return nil
	})
	if code := process.Wait(); code != 0 {
		k.t.Fatalf("a container exited with %d:\n%s", code, process.LogTail())
	}
}

// prepare gives the directory of a volume, which belongs to root and to the pod's group.
func (k *kubelet) prepare(p pod, v volume) string {
	dir := filepath.Join(siteDir, "pods", p.Metadata.Name, v.Name)
	if v.PersistentVolumeClaim != nil {
		dir = filepath.Join(siteDir, "claims", k.control.run("kubectl get --output jsonpath={.metadata.uid} pvc "+v.PersistentVolumeClaim.ClaimName))
	}
	k.control.run(fmt.Sprintf("install -d -g %d -m 2770 %s", p.Spec.SecurityContext.FSGroup, dir))
	switch {
	case v.Secret != nil:
		for name, data := range get[struct{ Data map[string][]byte }](k, "secret "+v.Secret.SecretName).Data {
			expect.NoError(k.t, os.WriteFile(filepath.Join(dir, name), data, os.FileMode(v.Secret.DefaultMode)))
		}
	case v.Projected != nil:
		k.control.run(fmt.Sprintf(`kubectl create token %s >%[2]s/token
			kubectl get configmap kube-root-ca.crt --output 'jsonpath={.data.ca\.crt}' >%[2]s/ca.crt`, p.Spec.ServiceAccountName, dir))
	}
	return dir
}

// launch writes a script that runs any command in a container, and starts the container's own with it.
func (k *kubelet) launch(p pod, c container, volumes map[string]string) *processes.Process {
	root, path := imageRoot, "/usr/local/bin"
	if !strings.Contains(c.Image, "shardd") {
		root, path = k.path(k.host(p), "/"), "/usr/bin:/bin"
	}
	env, expand := k.environment(p, c)
	lines := []string{"set -e", "mount --rbind " + root + " " + root, "mount --bind /etc/hosts " + root + "/etc/hosts"}
	for _, m := range c.VolumeMounts {
		expect.NoError(k.t, os.MkdirAll(root+m.MountPath, 0o755))
		access := map[bool]string{false: "rw", true: "ro"}[m.ReadOnly]
		lines = append(lines, fmt.Sprintf("mount --bind -o %s %s %s", access, volumes[m.Name], root+m.MountPath))
	}
	user := p.Spec.SecurityContext
	lines = append(lines, "mount -o remount,bind,ro "+root,
		fmt.Sprintf(`exec env -i PATH=%s %s "$(command -v chroot)" --userspec=+%d:+%d --groups=+%d %s "$@"`,
			path, strings.Join(env, " "), user.RunAsUser, user.RunAsGroup, user.FSGroup, root))

	script := filepath.Join(siteDir, "pods", p.Metadata.Name, c.Name+".sh")
	text := fmt.Sprintf("#!/bin/sh\nexec ip netns exec %s sh -c %s sh \"$@\"\n", k.host(p), shellQuoted(strings.Join(lines, "\n")))
	expect.NoError(k.t, os.WriteFile(script, []byte(text), 0o755))
	arguments := []string{script}
	for _, word := range c.Command {
		arguments = append(arguments, expand(word))
	}
	process, err := processes.StartProcess(script+".log", "sh", arguments...)
	expect.NoError(k.t, err)
	k.t.Cleanup(func() {
		process.Kill()
		if k.t.Failed() {
			k.t.Logf("the log of %s in %s:\n%s", c.Name, p.Metadata.Name, process.LogTail())
		}
	})
	return process
}

// environment gives a container's variables as words of a shell, and what replaces each $(NAME) in a text with its value.
func (k *kubelet) environment(p pod, c container) (env []string, expand func(string) string) {
	fields := map[string]string{"metadata.name": p.Metadata.Name, "spec.nodeName": k.host(p)}
	env = []string{"KUBERNETES_SERVICE_HOST=" + apiAddress, "KUBERNETES_SERVICE_PORT=6443"}
	references := []string{"$$", "$"}
	expand = func(text string) string { return strings.NewReplacer(references...).Replace(text) }
	for _, variable := range c.Env {
		value := expand(variable.Value) + fields[variable.ValueFrom.FieldRef.FieldPath]
		env = append(env, shellQuoted(variable.Name+"="+value))
		references = append(references, "$("+variable.Name+")", value)
	}
	return env, expand
}

func shellQuoted(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// probe waits until a pod's three probes pass. Like a kubelet, it comes from outside the pod and has no certificate.
func (k *kubelet) probe(p pod) {
	c, ports := p.Spec.Containers[0], map[string]int{}
	for _, port := range c.Ports {
		ports[port.Name] = port.ContainerPort
	}
	for _, request := range []struct{ Path, Port string }{c.StartupProbe.HTTPGet, c.LivenessProbe.HTTPGet, c.ReadinessProbe.HTTPGet} {
		k.control.run(fmt.Sprintf("until curl -fsS %s:%d%s; do sleep 0.2; done", k.addresses[k.host(p)], ports[request.Port], request.Path))
	}
}

func (k *kubelet) addMachine(host, zone string) {
	k.control.run(fmt.Sprintf(`kubectl create --filename - <<<'{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q}}'
		kubectl label node %[1]s kubernetes.io/hostname=%[1]s topology.kubernetes.io/zone=%[2]s`, host, zone))
}
