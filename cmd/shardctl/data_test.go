package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/test/command"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
	"github.com/shardd/shardd/shardtest"
)

func TestDataCommands(t *testing.T) { dataCommands(t, shardtest.Start(t)) }

func TestDataCommandsInAnEtcdCluster(t *testing.T) {
	short.Skip(t)
	dataCommands(t, shardtest.StartEtcd(t))
}

func dataCommands(t *testing.T, cluster *shardtest.Cluster) {
	endpoints := strings.Join(cluster.Endpoints, ",")
	ctl := session{t: t, endpoints: endpoints}
	ctl.ok("config set balance off")
	ctl.ok("split dir/c del/m txn/m watch/m")
	for _, c := range []struct {
		name string
		test func(session)
	}{
		{"txn", txnBranches}, {"txn with any bytes", txnBytes}, {"the past", past}, {"listing", listing}, {"expiry", expiry},
		{"watch", watchLines}, {"watch as JSON", watchJSON}, {"rewind", rewinding}, {"undo", undoingDeletions},
		{"range deletion", rangeDeletion}, {"compaction", compaction},
		{"du", sizesByPrefix}, {"top", topTables},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(session{t: t, endpoints: endpoints}) })
	}
}

func txnBranches(ctl session) {
	create := ctl.reading(`{"if":[{"key":"txn/a","revision":0}],
		"then":[{"put":"txn/a","value":"1"},{"add":"txn/z","delta":-5},{"get":"txn/a"},{"get":"txn/none"}],
		"else":[{"get":"txn/a"},{"delete":"txn/z"}]}`)
	created := create.ok("txn --json")
	r := command.Object[txnJSON](created).Revision
	created.Printsf(`{"succeeded":true,"revision":%d,"results":[{"type":"put","key":"txn/a"},{"type":"add","key":"txn/z","value":"-5","revision":%[1]d},`+
		`{"type":"get","key":"txn/a","value":"1","revision":%[1]d},{"type":"get","key":"txn/none"}]}`+"\n", r)

	verdict, results, _ := strings.Cut(create.run("txn").Want(exitNo, "condition is false").Stdout, "\n")
	expect.Equal(ctl.t, "the verdict "+verdict, strings.HasPrefix(verdict, "condition false, revision "), true)
	expect.Equal(ctl.t, "the results of else", results, "txn/a\t1\n")
	ctl.run("get txn/z").Want(exitNo)

	for test, want := range map[string]exitCode{
		`"value":"1"`: exitDone, `"value":"1","is":"not_equal"`: exitNo, `"value":"2","is":"less"`: exitDone, `"value":""`: exitNo,
		`"revision":0,"is":"greater"`: exitDone, fmt.Sprintf(`"is":"less","revision":%d`, r): exitNo, fmt.Sprintf(`"revision":%d`, r): exitDone,
	} {
		ctl.reading(`{"if":[{"key":"txn/a",` + test + `}]}`).run("txn").Want(want)
	}

	ctl.reading(`{"then":[{"put":"txn/a","value":"2"},{"put":"txn/z","value":"five"},{"add":"txn/z","delta":1}]}`).run("txn").Want(exitBadInput, "txn/z")
	ctl.ok("scan --prefix txn/").Prints("txn/a\t1\n")
}

func txnBytes(ctl session) {
	printed := ctl.reading(`{"then":[{"put_base64":"/wA=","value":"\u001b[2J"},{"get_base64":"/wA="},{"get":"\u001b"}]}`).ok("txn").Stdout
	_, results, _ := strings.Cut(printed, "\n")
	expect.Equal(ctl.t, "the results", results, `"\xff\x00"`+"\t"+`"\x1b[2J"`+"\n"+`"\x1b"`+"\n")
	ctl.reading(`{"if":[{"key":"ff00","value":"1b5b324a"}],"then":[{"put":"ff00","value_base64":"wP/u"}]}`).ok("txn --hex")
	ctl.ok("get --hex ff00").Prints("c0ffee")
}

func past(ctl session) {
	first := ctl.revision("put past/a 1")
	then := ctl.revision("revision --prefix past/")
	expect.Equal(ctl.t, "the revision covers the put", then >= first, true)
	ctl.ok("put past/a 2")
	ctl.ok("put past/b 2")
	ctl.ok("get past/a --at %d", then).Prints("1")
	ctl.run("get past/a --at %d", first-1).Want(exitNo)
	ctl.ok("scan --prefix past/ --at %d", then).Prints("past/a\t1\n")
	ctl.ok("scan --prefix past/ --at %s --count", strings.TrimSpace(ctl.ok("revision").Stdout)).Prints("2\n")
	for _, line := range []string{"get past/a --at", "scan --at", "watch past/a --after"} {
		ctl.run("%s %d", line, 2*then).Want(exitBadInput, fmt.Sprint(2*then)).Prints("")
	}
}

func listing(ctl session) {
	var last int64
	for _, key := range []string{"dir/a", "dir/b/1", "dir/b/2", "dir/c/1", "dir/d"} {
		last = ctl.revision("put %s v", key)
	}
	for flags, want := range map[string]string{
		"--delimiter /":                          "dir/a\tv\ndir/b/\t(group)\ndir/c/\t(group)\ndir/d\tv\n",
		"--delimiter / --count":                  "4\n",
		"--delimiter / --reverse --keys-only":    "dir/d\ndir/c/\ndir/b/\ndir/a\n",
		"--delimiter / --after dir/b/ --json":    fmt.Sprintf(`{"key":"dir/c/","is_prefix":true}`+"\n"+`{"key":"dir/d","value":"v","revision":%d}`+"\n", last),
		"--delimiter / --after dir/b/ --reverse": "dir/a\tv\n",
		"--after dir/b/1 --limit 2 --keys-only":  "dir/b/2\ndir/c/1\n",
	} {
		ctl.ok("scan --prefix dir/ %s", flags).Prints(want)
	}
	ctl.ok("scan --hex --prefix %x --delimiter 2f --after %x --keys-only", "dir/", "dir/c/").Printsf("%x\n", "dir/d")
}

func expiry(ctl session) {
	expiresAt := func(line string) time.Time { return command.Object[rowJSON](ctl.ok("%s --json", line)).Expires }
	put := ctl.revision("put ttl/a v --ttl 1h")
	expires := time.UnixMicro(put).Add(time.Hour).UTC()
	if command.Object[statusJSON](ctl.ok("status --json")).Etcd { // Its revisions tell no time.
		expires = expiresAt("get ttl/a")
		expect.Equal(ctl.t, fmt.Sprint(expires, " is in an hour"), (time.Until(expires)-time.Hour).Abs() < generous, true)
	}
	row := fmt.Sprintf(`{"key":"ttl/a","value":"v","revision":%d,"expires":%q}`, put, expires.Format(time.RFC3339Nano))
	ctl.ok("get ttl/a --json").Printsf("%s\n", row)
	ctl.ok("scan --prefix ttl/ --json").Printsf("%s\n", row)

	renewed := expiresAt(fmt.Sprint("renew ttl/a --ttl 3h --if-revision ", put))
	expect.Equal(ctl.t, "the renewal put the expiry off", renewed.Sub(expires) >= 2*time.Hour, true)
	expect.Equal(ctl.t, "the stored expiry", expiresAt("get ttl/a"), renewed)
	expect.Equal(ctl.t, "the revision", ctl.revision("get ttl/a"), put)
	ctl.run("renew ttl/a --if-revision 1").Want(exitNo, fmt.Sprint(put))
	ctl.run("renew ttl/none").Want(exitNo, "not found")
	ctl.ok("put ttl/a v")
	ctl.run("renew ttl/a").Want(exitNo, "does not expire")

	brief := ctl.reading(`{"then":[{"put":"ttl/b","value":"","ttl":"1ms"}]}`).revision("txn")
	_, change, _ := strings.Cut(ctl.follow("watch ttl/b --after %d", brief)(), "\t")
	expect.Equal(ctl.t, "the expiry", change, "delete\tttl/b")
}

func watchLines(ctl session) {
	before := ctl.revision("revision")
	next := ctl.follow("watch --from watch/ --to watch0 --after %d", before)
	r := ctl.revision("put watch/\x1b[2J a\nb")
	expect.Equal(ctl.t, "a put", next(), fmt.Sprintf("%d\tput\t%s\t%s", r, `"watch/\x1b[2J"`, `"a\nb"`))
	ctl.ok("put watch0 outside")
	r = ctl.revision("del watch/\x1b[2J")
	expect.Equal(ctl.t, "a deletion", next(), fmt.Sprintf("%d\tdelete\t%s", r, `"watch/\x1b[2J"`))
}

func watchJSON(ctl session) {
	next := ctl.follow("watch --prefix watch/ --json")
	expect.Equal(ctl.t, "the first line", decode[typedJSON](ctl.t, next()).Type, "progress")
	news := func() (line string) {
		for line = next(); strings.Contains(line, "progress"); {
			line = next()
		}
		return line
	}
	r := ctl.reading(`{"then":[{"put":"watch/z","value_base64":"/w=="},{"put":"watch/a","value":"1"}]}`).revision("txn")
	expect.Equal(ctl.t, "the first change", news(), fmt.Sprintf(`{"type":"put","key":"watch/a","value":"1","revision":%d}`, r))
	expect.Equal(ctl.t, "the second", next(), fmt.Sprintf(`{"type":"put","key":"watch/z","value_base64":"/w==","revision":%d}`, r))
	expect.Equal(ctl.t, "the line after both", next(), fmt.Sprintf(`{"type":"progress","revision":%d}`, r))

	deletion := fmt.Sprintf(`{"type":"delete","key":"watch/a","revision":%d}`, ctl.revision("del watch/a"))
	expect.Equal(ctl.t, "a deletion", news(), deletion)
	next = ctl.follow("watch watch/a --json --after %d", r)
	expect.Equal(ctl.t, "the same, resumed", news(), deletion)
}

func rangeDeletion(ctl session) {
	var puts []string
	for i := range 5000 {
		puts = append(puts, fmt.Sprintf(`{"put":"del/%c%d","value":""}`, 'a'+i%25, i))
	}
	put := ctl.reading(`{"then":[` + strings.Join(puts, ",") + `,{"put":"del0","value":"stays"},{"put_base64":"//8=","value":""}]}`).revision("txn")
	deleted := func(flags string) deletionJSON {
		return command.Object[deletionJSON](ctl.ok("del %s --json", flags))
	}
	expect.Equal(ctl.t, "deleted between bounds", deleted("--from del/a --to del/b").Deleted, 200)
	rest := deleted("--prefix del/")
	expect.Equal(ctl.t, "deleted under the prefix", rest.Deleted, 4800)
	ctl.ok("scan --prefix del --at %d", rest.Revision).Prints("del0\tstays\n")
	ctl.ok("scan --prefix del/ --at %d --count", put).Prints("5000\n")
	none := deleted("--prefix del/")
	expect.Equal(ctl.t, fmt.Sprintf("%+v is nothing, later", none), none.Deleted == 0 && none.Revision >= rest.Revision, true)
	expect.Equal(ctl.t, "deleted under a prefix that has no successor", deleted("--hex --prefix ffff").Deleted, 1)
	ctl.paste(rest.Undo)
	ctl.ok("scan --prefix del/ --count").Prints("4800\n")
	ctl.ok("del --all")
	ctl.ok("scan").Prints("")
}

func compaction(ctl session) {
	short.Skip(ctl.t)
	ctl.ok("config set history 5s")
	ctl.ok("config set history-max 0s")
	for deadline := time.Now().Add(generous); ctl.run("get old --at 1").Code == exitNo && time.Now().Before(deadline); {
		ctl.ok("put old v")
		time.Sleep(pollInterval)
	}
	ctl.run("get old --at 1").Want(exitBadInput, "oldest", "later --at")
	ctl.run("scan --prefix old --at 1").Want(exitBadInput, "oldest", "later --at")
	ctl.run("rewind --prefix old --to -1h --apply").Want(exitBadInput, "oldest", "later --to")
	oldest := command.Object[statusJSON](ctl.ok("status --json"))
	expect.Equal(ctl.t, fmt.Sprintf("%+v names a recent start", oldest), oldest.OldestRevision > 1 && time.Since(oldest.OldestTime) < time.Hour, true)
	ctl.run("watch old --after 1 --json").Want(exitBadInput, "oldest", "shardctl revision").Prints("")
}
