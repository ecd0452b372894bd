package main

import (
	"strings"
	"testing"
)

// None of these may need a cluster, so there is none.
func TestWrongUsageIsExit2(t *testing.T) {
	ctl := nowhere(t)
	for line, words := range map[string][]string{
		"gte k":                                {`unknown command "gte"`, "get"},
		"help gte":                             {`unknown command "gte"`},
		"get k --nope":                         {"--nope", "shardctl get --help"},
		"get":                                  {"get KEY"},
		"get a b":                              {`"b"`, "get KEY"},
		"get k --timeout soon":                 {"--timeout", "10s"},
		"get k --json=perhaps":                 {"--json", "true or false"},
		"get k --endpoints http://127.0.0.1:1": {"not a host and a port"},
		"get k --certs absent":                 {"absent/ca.crt", "shardctl certs create"},
		"scan --limit ten":                     {"--limit", "whole number"},
		"import absent.json":                   {"absent.json"},
		"restore absent --verify":              {"no directory absent"},
		"restore main.go --verify":             {"does not begin as a backup does", "shardctl import"},
		"restore - --verify":                   {"standard input is empty"},
		"restore - -":                          {"- is named twice"},
		"restore monday --prefix=":             {"names all keys"},
		"restore s3://b/x":                     {"is a URL", "aws s3 cp s3://b/x - | shardctl restore -"},
		"backup s3://b/x":                      {"is a URL", "shardctl backup - | aws s3 cp - s3://b/x"},
		"backup https://h/x?a&b":               {"--upload-file - 'https://h/x?a&b'"},
		"backup - --since gs://b/x":            {"gcloud storage cat gs://b/x | shardctl backup DIR --since -"},
		"backup - --since=":                    {"is empty"},
		"get k --timeout 0":                    {"--timeout", "above zero"},
		"get k --endpoints 127.0.0.1":          {"port"},
		"get --hex xyz":                        {"hexadecimal"},
		"put k v --if-absent --if-revision 1":  {"if-absent", "if-revision"},
		"del k --if-revision -1":               {"--if-revision"},
		"add k 1.5":                            {"whole number"},
		"add k 9223372036854775808":            {"64 bits"},
		"add k -5 --timeout":                   {"--timeout", "needs an argument"},
		"scan users/":                          {`"users/"`},
		"scan --prefix a --from b":             {"prefix", "from"},
		"scan --from b --to a":                 {"lower bound"},
		"scan --limit -1":                      {"--limit"},
		"init --replicas 2":                    {"1, 3, 5 or 7"},
		"split":                                {"no keys"},
		"split --file absent.txt":              {"absent.txt"},
		"move 2 --from n1":                     {`"to"`},
		"transfer two --to n1":                 {"shardctl shards"},
		"bench delete":                         {"mixed"},
		"bench --callers 0":                    {"callers"},
		"top --sort size":                      {"calls, bytes or wait"},
		"top --window 2m":                      {"60 seconds"},
		"top --depth 4":                        {"1 to 3"},
		"top --limit -1":                       {"negative"},
		"du users/":                            {`"users/"`},
		"du --hex --delimiter /":               {"--delimiter is not hexadecimal"},
		"completion csh":                       {"zsh"},

		"put k v --ttl 0":                   {"above zero"},
		"put k v --ttl -5s":                 {"above zero"},
		"put k v --ttl 30":                  {"has a unit"},
		"renew k --ttl 0s":                  {"above zero"},
		"get k --at -1":                     {"such as -20m"},
		"scan --at yesterday":               {"such as -20m"},
		"scan --from a --delimiter /":       {"delimiter"},
		"scan --hex --after xyz":            {"--after is not hexadecimal"},
		"del":                               {"exactly one"},
		"del k --all":                       {"exactly one"},
		"del k --prefix p":                  {"exactly one"},
		"del --prefix p --all":              {"exactly one"},
		"del --prefix=":                     {"--all"},
		"del --hex --prefix=\t":             {"--all"},
		"del --from a":                      {"both --from and --to"},
		"del --to b":                        {"both --from and --to"},
		"del --from= --to b":                {"both --from and --to"},
		"del --from b --to a":               {"lower bound"},
		"del --prefix p --if-revision 1":    {"one KEY"},
		"watch":                             {"exactly one"},
		"watch k --prefix p":                {"exactly one"},
		"watch k --after -1":                {"such as -20m"},
		"txn":                               {"standard input is empty"},
		"lock k":                            {"then --"},
		"lock k true":                       {"then --"},
		"lock -- echo hello":                {"then --"},
		"lock k --ttl -5s -- true":          {"above zero"},
		"lock k -- no-such-program-at-all":  {"not found"},
		"lock k -- ./harness_test.go -9 -x": {"permission denied"},
	} {
		ctl.run("%s", line).Want(exitBadInput, words...).Prints("")
	}
	ctl.runArgs("get", "").Want(exitBadInput, "empty")
	ctl.run("put %s v", strings.Repeat("k", 4097)).Want(exitBadInput, "4097", "4096")
	ctl.reading(strings.Repeat("v", 4<<20+1)).run("put k").Want(exitBadInput, "4194305", "4194304")
}

func TestNoNodeAtTheEndpoint(t *testing.T) {
	t.Parallel()
	ctl := nowhere(t)
	ctl.run("put k v --timeout=300ms").Want(exitUnchanged, ctl.endpoints, "shardd dev")
}

func TestVersionAndCompletionNeedNoCluster(t *testing.T) {
	ctl := nowhere(t)
	ctl.ok("version").Shows("shardctl ")
	ctl.ok("version --json").Shows(`{"version":"`)
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		ctl.ok("completion %s", shell).Shows("shardctl")
	}
}
