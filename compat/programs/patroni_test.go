package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shardd/shardd/compat/internal/rig"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// patroniConfig takes a name, the store's endpoints, two addresses, a directory and that of PostgreSQL's programs.
const patroniConfig = `
scope: test
name: %[1]s
etcd3: {hosts: "%[2]s"}
restapi: {listen: "%[3]s", connect_address: "%[3]s"}
bootstrap:
  dcs: {ttl: 20, loop_wait: 2, retry_timeout: 5}
  initdb: [{auth: trust}, no-sync]
postgresql:
  listen: "%[4]s"
  connect_address: "%[4]s"
  data_dir: %[5]s/data
  pgpass: %[5]s/pgpass
  bin_dir: %[6]s
  parameters: {unix_socket_directories: %[5]s}
  authentication: {superuser: {username: postgres}, replication: {username: replicator, password: unused}}
watchdog: {mode: "off"}
`

// database is a PostgreSQL server and the Patroni that runs it.
type database struct {
	t       *testing.T
	patroni *processes.Process
	dir     string
	port    int
}

func startDatabase(t *testing.T, store *rig.Store, name string) *database {
	ports := rig.Ports(t)
	dir, err := os.MkdirTemp("", "shardd-patroni-") //nolint:usetesting // Another user could not enter the test's own.
	expect.NoError(t, err)
	d := &database{t: t, dir: dir, port: ports.Port(0)}
	t.Cleanup(func() {
		d.killPostgres()
		os.RemoveAll(dir)
	})
	programs := strings.TrimSpace(string(expect.Must(exec.Command("pg_config", "--bindir").Output())))
	config := filepath.Join(dir, "patroni.yml")
	expect.NoError(t, os.WriteFile(config,
		fmt.Appendf(nil, patroniConfig, name, strings.Join(store.Endpoints, ","), ports.Address(1), ports.Address(0), dir, programs), 0o644))
	command := []string{"env", "--chdir", dir, "patroni", config}
	if os.Getuid() == 0 { // PostgreSQL refuses to run as root.
		expect.NoError(t, exec.Command("chown", "postgres", dir).Run())
		command = append([]string{"setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups", "--pdeathsig=keep"}, command...)
	}
	d.patroni = rig.Background(t, command[0], command[1:]...)
	return d
}

// killPostgres stops the server at once. Patroni detaches it, so it does not go with Patroni.
func (d *database) killPostgres() {
	path := filepath.Join(d.dir, "data", "postmaster.pid")
	text, _ := os.ReadFile(path) // Without the file there is no server.
	line, _, _ := strings.Cut(string(text), "\n")
	if pid, err := strconv.Atoi(line); err == nil && pid > 0 {
		_ = syscall.Kill(pid, syscall.SIGQUIT) // It may have gone.
		os.Remove(path)
	}
}

func (d *database) query(sql string) (string, error) {
	output, err := exec.CommandContext(d.t.Context(), "psql", "-XAtq", "-h", "127.0.0.1", "-p", strconv.Itoa(d.port), "-U", "postgres", "-c", sql).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", sql, err, output)
	}
	return words(string(output)), nil
}

func (d *database) await(sql, want string) {
	d.t.Helper()
	rig.Await(d.t, func() error {
		got, err := d.query(sql)
		if err == nil && got != want {
			return fmt.Errorf("%s gives %q, want %q", sql, got, want)
		}
		return err
	})
}

func TestPatroniFailsOver(t *testing.T) {
	t.Parallel()
	store := rig.For(t, rig.Options{Cuts: []string{"/service/test/leader", "/service/test/members/s"}})
	c := store.Client(t)
	leads := func(want string) {
		t.Helper()
		leader := expect.Must(c.Get(t.Context(), "/service/test/leader")).Kvs
		if len(leader) != 1 || string(leader[0].Value) != want || leader[0].Lease == 0 {
			t.Fatalf("the leader's key is %v, want %s under a lease", leader, want)
		}
	}

	first := startDatabase(t, store, "first")
	awaitOutput(t, first.patroni, "the leader with the lock")
	_, err := first.query("create table notes as select 'before' as note")
	expect.NoError(t, err)
	second := startDatabase(t, store, "second")
	second.await("select note, pg_is_in_recovery() from notes", "before|t")
	awaitOutput(t, second.patroni, "following a leader (first)")
	leads("first")

	// Nothing is handed over, so the second must wait for the first's lease to expire.
	first.patroni.Kill()
	first.killPostgres()
	second.await("select pg_is_in_recovery()", "f")
	leads("second")
	notes, err := second.query("insert into notes values ('after'); select note from notes order by note")
	expect.NoError(t, err)
	expect.Equal(t, "the notes", notes, "after before")
}
