package raft_test

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/shardd/shardd/raft"
)

// TestTranscripts runs the stories in testdata; "go test ./raft -run Transcripts -rewrite" fills in their output.
//
// After each command the hosts sync, apply, leave a joint membership and deliver every packet, until nothing is left.
// The output tells each change of role, members, commit index and quiet. "3@2" is entry 3, of term 2.
//
//	set window=2 quiet=1           before start: message, window, uncommitted and unapplied in entries; quiet in ticks
//	start n1 n2 learners n3        found the group. ElectionTicks is 3 and PatienceTicks 4
//	join n4                        start an empty replica
//	preload n1 term=3 1 1 3        give a replica a term, and entries of these terms
//	drop n1>* ack, delay *>n2      from now on, lose or hold a route's packets: all, or those with these words
//	deliver n1>n2 ack              let the oldest such packet through
//	isolate n1, heal               drop everything to and from a replica; end all drops and delays
//	trace, silently, repeat 3      before a command: show its packets too; show nothing; run it again
//
// The rest take replicas first, as in "tick n1,n2". With no arguments they run on all.
//
//	tick, campaign, campaign-now, forget, heartbeat, release, read, crash, restart
//	propose n1 a b, transfer n1 n2, compact n1 keep=2, change n1 n1 n3 outgoing n1 n2
//	stall n1 sync|apply|leave, resume n1 sync|apply|leave, sync n1 (one write)
//	suspect n1 n2, trust n1 n2     n1's host finds that n2's machine is down, or up again
//	lose n1 2, lose-unnoticed n1 2 restart without the last synced writes: in doubt, or not knowing it
//	show                           the log as terms, each with its data or a * for members, after any "..cut"
//	caught-up n1 n2, has-stopped n1 n2, memory, synced
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &script{cluster: newCluster(1)}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			defer func() {
				if failure := recover(); failure != nil {
					d.Fatalf(t, "%v, after:\n%s\n%s", failure, strings.Join(s.story, "\n"), debug.Stack())
				}
			}()
			s.story = nil
			first := []string{d.Cmd}
			for _, arg := range d.CmdArgs {
				first = append(first, arg.String())
			}
			for line := range strings.Lines(strings.Join(first, " ") + "\n" + d.Input) {
				s.run(strings.Fields(line))
			}
			return strings.Join(s.story, "\n")
		})
	})
}

// script is a cluster whose network delivers everything at once and in order, except what a rule drops or delays.
type script struct {
	*cluster
	drops, delays []rule
}

// rule matches the packets on a route, with 0 for any host, whose label has all the words.
type rule struct {
	from, to raft.ID
	words    []string
}

func matches(rules []rule, p packet) bool {
	label := strings.Fields(p.label)
	return slices.ContainsFunc(rules, func(r rule) bool {
		return (r.from == 0 || r.from == p.from) && (r.to == 0 || r.to == p.to) &&
			!slices.ContainsFunc(r.words, func(word string) bool { return !slices.Contains(label, word) })
	})
}

func (s *script) delayed(p packet) bool { return matches(s.delays, p) }

func (s *script) route(p packet) {
	if !p.local() && matches(s.drops, p) {
		s.lose(p)
	} else {
		s.deliver(p)
	}
}

// run carries out one command and all that follows from it.
func (s *script) run(words []string) {
	switch command, args := words[0], words[1:]; command {
	case "trace":
		s.traced = true
		s.run(args)
		s.traced = false
	case "silently":
		told := len(s.story)
		s.run(args)
		s.story = s.story[:told]
	case "repeat":
		for range parseNumber(args[0]) {
			s.run(args[1:])
		}
	default:
		if !s.runSetup(command, args) && !s.runNetwork(command, args) {
			s.runOnReplicas(command, args)
		}
		s.settle(s.delayed, s.route)
	}
}

func (s *script) runSetup(command string, args []string) bool {
	switch command {
	case "set":
		for _, arg := range args {
			s.set(arg)
		}
	case "start":
		s.found(parseMembers(args))
	case "join":
		for _, arg := range args {
			r := s.add(raft.Membership{})
			require(name(r.id) == arg, r, "the order of ids: it is next, not %s", arg)
		}
	case "preload":
		s.preload(s.replica(parseID(args[0])), args[1:])
	default:
		return false
	}
	return true
}

func (s *script) set(arg string) {
	key, value, _ := strings.Cut(arg, "=")
	if key == "quiet" {
		s.config.QuietTicks = parseNumber(value)
		return
	}
	bounds := map[string]*int{
		"message": &s.config.MessageBytes, "window": &s.config.WindowBytes,
		"uncommitted": &s.config.UncommittedBytes, "unapplied": &s.config.UnappliedBytes,
	}
	*bounds[key] = parseNumber(value) * entrySize
}

// preload restarts a replica from "term=N" and the terms of its entries.
func (s *script) preload(r *replica, args []string) {
	r.durable = disk{state: raft.HardState{Term: raft.Term(parseNumber(strings.TrimPrefix(args[0], "term=")))}}
	for i, term := range args[1:] {
		r.durable.entries = append(r.durable.entries, raft.Entry{Index: raft.Index(i + 1), Term: raft.Term(parseNumber(term))})
	}
	r.start(s.config)
	s.safety.checkWritten(r, r.durable.entries)
}

func (s *script) runNetwork(command string, args []string) bool {
	switch command {
	case "drop":
		s.drops = append(s.drops, parseRule(args))
	case "delay":
		s.delays = append(s.delays, parseRule(args))
	case "isolate":
		for _, arg := range args {
			s.drops = append(s.drops, rule{from: parseID(arg)}, rule{to: parseID(arg)})
		}
	case "deliver":
		p := s.take(slices.IndexFunc(s.inFlight, func(p packet) bool { return matches([]rule{parseRule(args)}, p) }))
		s.deliver(p)
	case "heal":
		s.drops, s.delays = nil, nil
	default:
		return false
	}
	return true
}

// runOnReplicas takes "n1,n2" as the first argument, or with none runs on every replica that has not crashed.
func (s *script) runOnReplicas(command string, args []string) {
	if len(args) == 0 {
		for _, r := range s.running() {
			s.runOn(r, command, nil)
		}
		return
	}
	for arg := range strings.SplitSeq(args[0], ",") {
		s.runOn(s.replica(parseID(arg)), command, args[1:])
	}
}

func (s *script) runOn(r *replica, command string, args []string) {
	switch command {
	case "tick":
		r.Tick()
	case "campaign":
		r.Campaign()
	case "campaign-now":
		r.CampaignNow()
	case "forget":
		r.ForgetLeader()
	case "heartbeat":
		r.Heartbeat()
	case "propose":
		for _, data := range args {
			_, err := r.Propose([]byte(data))
			s.tellRefusal(r, data, err)
		}
	case "change":
		members := parseMembers(args)
		_, err := r.ProposeMembers(members, nil)
		s.tellRefusal(r, describeMembers(members), err)
	case "transfer":
		s.tellRefusal(r, "transfer to "+args[0], r.Transfer(parseID(args[0])))
	case "read":
		s.read(r)
	case "compact":
		r.compact(parseNumber(strings.TrimPrefix(args[0], "keep=")))
	case "release":
		r.Release()
	case "crash":
		r.crash()
	case "restart":
		r.start(s.config)
	case "lose":
		r.lose(parseNumber(args[0]))
		r.start(s.config)
	case "lose-unnoticed":
		r.lose(parseNumber(args[0]))
		r.durable.state.InDoubt, s.safety.void = false, true
		r.start(s.config)
	case "has-stopped":
		s.tell(r, "%s has stopped: %t", args[0], r.HasStopped(parseID(args[0])))
	case "stall", "resume":
		r.stalled[parseWork(args[0])] = command == "stall"
	case "sync":
		r.sync()
	case "suspect", "trust":
		r.suspect(parseID(args[0]), command == "suspect")
	case "caught-up":
		s.tell(r, "%s caught up: %t", args[0], r.CaughtUp(parseID(args[0])))
	case "memory":
		s.tell(r, "%d entries unapplied, compactable: %t", r.UnappliedBytes()/entrySize, r.Compactable())
	case "synced":
		s.tell(r, "synced through %d", r.Status().Synced)
	case "show":
		status := r.Status()
		s.tell(r, "%s commit=%d applied=%d, %s", describeLog(r.written), status.Commit, status.Applied, describeRole(status))
	default:
		panic("unknown command " + command)
	}
}

func (s *script) tellRefusal(r *replica, what string, err error) {
	if err != nil {
		s.tell(r, "refuses %s: %v", what, err)
	}
}

func parseNumber(word string) int {
	n, err := strconv.Atoi(word)
	if err != nil {
		panic(err)
	}
	return n
}

func parseID(word string) raft.ID {
	if word == "*" {
		return 0
	}
	return raft.ID(parseNumber(strings.TrimPrefix(word, "n")))
}

func parseWork(word string) work {
	if !slices.Contains([]work{syncing, applying, leaving}, work(word)) {
		panic(fmt.Sprintf("cannot stall %q", word))
	}
	return work(word)
}

func parseRule(args []string) rule {
	from, to, _ := strings.Cut(args[0], ">")
	return rule{from: parseID(from), to: parseID(to), words: args[1:]}
}

func parseMembers(args []string) raft.Membership {
	var m raft.Membership
	list := &m.Voters
	for _, arg := range args {
		switch arg {
		case "outgoing":
			list = &m.Outgoing
		case "learners":
			list = &m.Learners
		default:
			*list = append(*list, parseID(arg))
		}
	}
	return m
}
