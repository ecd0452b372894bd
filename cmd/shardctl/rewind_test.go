package main

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/shardd/shardd/internal/test/command"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/shardtest"
)

func rewinding(ctl session) {
	ctl.ok("put back/a 1")
	time.Sleep(100 * time.Millisecond)
	then := time.Now().In(time.FixedZone("", 2*60*60)).Format(time.RFC3339Nano)
	time.Sleep(100 * time.Millisecond)
	ctl.ok("del back/a")
	ctl.ok("put back/b 2")
	ctl.ok("get back/a --at %s", then).Prints("1")
	ctl.ok("scan --prefix back/ --at -1h").Prints("")
	ctl.run("get back/a --at 2999-01-01T00:00:00Z").Want(exitBadInput, "future")

	r := ctl.revision("revision --at %s", then)
	ctl.ok("rewind --from back/ --end back/z --to %d", r).Printsf("put back\tback/a\t1\nremove\tback/b\n"+
		"would put back 1 key and remove 1 key, as of revision %d\n"+
		"Nothing was changed. To do it: shardctl rewind --endpoints %s --from back/ --end back/z --to %[1]d --apply\n", r, ctl.endpoints)
	ctl.ok("scan --prefix back/").Prints("back/b\t2\n")
	done := command.Object[rewindJSON](ctl.ok("rewind --prefix back/ --to %s --apply --json", then))
	expect.Equal(ctl.t, fmt.Sprintf("%+v has both", done), done.Applied && done.PutBack == 1 && done.Removed == 1, true)
	ctl.ok("scan --prefix back/").Prints("back/a\t1\n")
	ctl.paste(done.Undo)
	ctl.ok("scan --prefix back/").Prints("back/b\t2\n")
}

func TestARewindOfAnEtcdClusterListsTheKeysWhoseLeaseIsGone(t *testing.T) {
	t.Parallel()
	ctl := session{t: t, endpoints: shardtest.StartEtcd(t).Endpoints[0]}
	conn, err := grpc.NewClient(ctl.endpoints, grpc.WithTransportCredentials(insecure.NewCredentials()))
	expect.NoError(t, err)
	defer conn.Close()
	leases := pb.NewLeaseClient(conn)
	_, err = leases.LeaseGrant(t.Context(), &pb.LeaseGrantRequest{ID: 1, TTL: 3600})
	expect.NoError(t, err)
	put, err := pb.NewKVClient(conn).Put(t.Context(), &pb.PutRequest{Key: []byte("lock"), Lease: 1})
	expect.NoError(t, err)
	_, err = leases.LeaseRevoke(t.Context(), &pb.LeaseRevokeRequest{ID: 1})
	expect.NoError(t, err)
	ctl.ok("rewind --all --to %d --apply", put.Header.Revision).Printsf("lease gone\tlock\n"+
		"ok, put back 0 keys and removed 0 keys, as of revision %d; skipping 1 key whose lease is gone\n", put.Header.Revision)
}

// paste has a shell split a command line of shardctl's, and runs it.
func (s session) paste(line string) {
	s.t.Helper()
	shell := exec.CommandContext(s.t.Context(), "sh", "-c", `shardctl() { printf '%s\0' "$@"; }; `+line)
	shell.Dir = s.t.TempDir()
	words, err := shell.Output()
	expect.NoError(s.t, err)
	s.runArgs(strings.Split(strings.TrimSuffix(string(words), "\x00"), "\x00")...).Want(exitDone)
}

func undoingDeletions(ctl session) {
	for _, prefix := range []string{
		"undo/", "it's", "a b", `"$HOME"`, "`x`;*", "-x", "~", "=x", "!", `back\`, "é", "line\n", "\x1b[2J", "nul\x00", "\xff",
	} {
		ctl.ok("put --hex %x 31", prefix+"k")
		for _, bounds := range [][]string{{"--prefix", prefix}, {"--from", prefix + "a", "--to", prefix + "z"}} {
			_, undo, _ := strings.Cut(ctl.runArgs(append([]string{"del"}, bounds...)...).Want(exitDone).Stdout, "\nundo: ")
			expect.Equal(ctl.t, undo+" is plain text", strings.ContainsFunc(strings.TrimSuffix(undo, "\n"), unprintable), false)
			ctl.run("get --hex %x", prefix+"k").Want(exitNo)
			ctl.paste(undo)
			ctl.ok("get --hex %x", prefix+"k").Prints("31")
		}
		ctl.ok("del --hex %x", prefix+"k")
	}
}

func TestRewindRefusesWhatIsUnclear(t *testing.T) {
	ctl := nowhere(t)
	for line, words := range map[string]string{
		"rewind --to -20m":                           "exactly one",
		"rewind --prefix a --all --to -20m":          "exactly one",
		"rewind --prefix= --to -20m":                 "--all",
		"rewind --from a --to -20m":                  "both --from and --end",
		"rewind --from a --to m":                     "--end is the end",
		"rewind --from b --end a --to 1":             "lower bound",
		"rewind --prefix a":                          "--to",
		"rewind --prefix a --to 0":                   "--to",
		"rewind --prefix a --to 20m":                 "minus sign",
		"rewind --prefix a --to -20":                 "such as -20m",
		"rewind --prefix a --to 2027-01-04T09:30:00": "zone",
	} {
		ctl.run("%s", line).Want(exitBadInput, words)
	}
}
