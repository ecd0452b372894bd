package programs

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/shardd/shardd/compat/internal/rig"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// etcdctl runs that program against one store.
type etcdctl struct {
	t     *testing.T
	store *rig.Store
}

func startEtcdctl(t *testing.T, cuts ...string) etcdctl {
	t.Parallel()
	return etcdctl{t, rig.For(t, rig.Options{Cuts: cuts})}
}

func (e etcdctl) args(line string) []string {
	return append([]string{"--endpoints", strings.Join(e.store.Endpoints, ","), "--command-timeout=1m", "--dial-timeout=1m"}, strings.Fields(line)...)
}

// try returns all that a command printed, with single spaces between the words.
func (e etcdctl) try(input, line string) (string, error) {
	cmd := exec.CommandContext(e.t.Context(), rig.Built("etcdctl"), e.args(line)...)
	cmd.Env, cmd.Stdin = processes.Environ(), strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	return words(string(output)), err
}

func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func (e etcdctl) run(line string) string {
	e.t.Helper()
	output, err := e.try("", line)
	if err != nil {
		e.t.Fatalf("etcdctl %s: %v: %s", line, err, output)
	}
	return output
}

func (e etcdctl) prints(line, want string) {
	e.t.Helper()
	expect.Equal(e.t, "etcdctl "+line, e.run(line), want)
}

func (e etcdctl) shows(line string, parts ...string) {
	e.t.Helper()
	output := e.run(line)
	for _, part := range parts {
		if !strings.Contains(output, part) {
			e.t.Errorf("etcdctl %s does not show %q: %s", line, part, output)
		}
	}
}

func (e etcdctl) refuses(line, reason string) {
	e.t.Helper()
	if output, err := e.try("", line); err == nil || !strings.Contains(output, reason) {
		e.t.Errorf("etcdctl %s ends with %v, want it to say %q: %s", line, err, reason, output)
	}
}

func (e etcdctl) background(line string) *processes.Process {
	return rig.Background(e.t, rig.Built("etcdctl"), e.args(line)...)
}

// awaitOutput waits until a process has printed some words.
func awaitOutput(t *testing.T, p *processes.Process, want string) {
	t.Helper()
	rig.Await(t, func() error {
		if got := words(p.Log()); !strings.Contains(got, want) {
			return fmt.Errorf("the output lacks %q: %s", want, got)
		}
		return nil
	})
}

func TestEtcdctlReadsAndWrites(t *testing.T) {
	e := startEtcdctl(t, "fruit/b", "fruit/c")
	watch := e.background("watch --prefix fruit/ --rev 2 --prev-kv")
	e.prints("put fruit/cherry red", "OK")
	e.prints("put fruit/apple green", "OK")
	e.prints("put fruit/banana yellow", "OK")
	e.prints("put fruit/apple red --prev-kv", "OK fruit/apple green")
	e.prints("get fruit/apple", "fruit/apple red")
	e.prints("get fruit/apple --rev 3 --print-value-only", "green")
	e.prints("get --prefix fruit/ --limit 2", "fruit/apple red fruit/banana yellow")
	e.prints("get --prefix fruit/ --stream --keys-only", "fruit/apple fruit/banana fruit/cherry")
	e.prints("get --from-key fruit/b --keys-only --consistency s", "fruit/banana fruit/cherry")
	e.prints("get --prefix fruit/ --keys-only --sort-by CREATE --order DESCEND", "fruit/banana fruit/apple fruit/cherry")
	e.shows("get --prefix fruit/ --count-only -w fields", `"Count" : 3`)
	e.shows("get fruit/apple -w json", `"revision":5`, `"create_revision":3,"mod_revision":5,"version":2`)

	const swap = "value(\"fruit/cherry\") = \"red\"\n\nput fruit/cherry black\ndel fruit/banana\n\nget fruit/cherry\n\n"
	for _, want := range []string{"SUCCESS OK 1", "FAILURE fruit/cherry black"} {
		got, err := e.try(swap, "txn")
		expect.NoError(t, err)
		expect.Equal(t, "etcdctl txn", got, want)
	}
	e.prints("del --prefix fruit/ --prev-kv", "2 fruit/apple red fruit/cherry black")
	awaitOutput(t, watch, "PUT fruit/cherry red PUT fruit/apple green PUT fruit/banana yellow PUT fruit/apple green fruit/apple red "+
		"PUT fruit/cherry red fruit/cherry black DELETE fruit/banana yellow fruit/banana "+
		"DELETE fruit/apple red fruit/apple DELETE fruit/cherry black fruit/cherry")

	e.prints("compaction 5", "compacted revision 5")
	e.prints("get fruit/banana --rev 5", "fruit/banana yellow")
	e.refuses("get fruit/banana --rev 4", "required revision has been compacted")
	e.refuses("get fruit/banana --rev 8", "required revision is a future revision")
	e.refuses("watch fruit/banana --rev 4", "required revision has been compacted")
}

func TestEtcdctlKeepsLeases(t *testing.T) {
	e := startEtcdctl(t, "m")
	id := strings.Fields(e.run("lease grant 600"))[1]
	e.prints("put a 1 --lease "+id, "OK")
	e.prints("put z 2 --lease "+id, "OK")
	e.prints("lease list", "found 1 leases "+id)
	e.prints("lease keep-alive --once "+id, "lease "+id+" keepalived with TTL(600)")
	e.prints("put a 3", "OK")
	e.shows("lease timetolive --keys "+id, "granted with TTL(600s)", "attached keys([z])")
	e.prints("lease revoke "+id, "lease "+id+" revoked")
	e.prints("get --from-key a", "a 3")
	e.prints("lease timetolive "+id, "lease "+id+" already expired")
	e.refuses("put a 4 --lease "+id, "requested lease not found")
}

// awaitKeys waits until so many keys have a prefix.
func (e etcdctl) awaitKeys(prefix string, count int) {
	e.t.Helper()
	rig.Await(e.t, func() error {
		if keys := strings.Fields(e.run("get --keys-only --prefix " + prefix)); len(keys) != count {
			return fmt.Errorf("the keys are %v, want %d", keys, count)
		}
		return nil
	})
}

func TestEtcdctlLocks(t *testing.T) {
	e := startEtcdctl(t, "door/4")
	e.prints("lock door echo inside", "inside")
	holder := e.background("lock door --ttl 5")
	awaitOutput(t, holder, "door/")
	waiter := e.background("lock door echo inside")
	e.awaitKeys("door/", 2)
	expect.Equal(t, "the waiter's output while the lock is held", waiter.Log(), "")
	holder.Kill() // Its lease has to expire.
	awaitOutput(t, waiter, "inside")
}

func TestEtcdctlElects(t *testing.T) {
	e := startEtcdctl(t, "chair/4")
	first := e.background("elect chair alice")
	awaitOutput(t, first, "alice")
	observer, second := e.background("elect --listen chair"), e.background("elect chair bob")
	awaitOutput(t, observer, "alice")
	e.awaitKeys("chair/", 2)
	expect.Equal(t, "the rival's output while another leads", second.Log(), "")
	expect.Equal(t, "the exit code of a leader that resigns", first.Terminate(), 0)
	awaitOutput(t, second, "bob")
	awaitOutput(t, observer, "bob")
}

func TestEtcdctlShowsTheCluster(t *testing.T) {
	e := startEtcdctl(t)
	for i, url := range e.store.URLs() {
		e.shows("endpoint health", e.store.Endpoints[i]+" is healthy")
		e.shows("endpoint health --cluster", url+" is healthy")
		e.shows("endpoint status -w json", `"Endpoint":"`+e.store.Endpoints[i]+`"`, `"version":"3.`)
		e.shows("endpoint status -w table", e.store.Endpoints[i])
		e.shows("member list", "started", url)
	}
	e.prints("alarm list", "")
}
