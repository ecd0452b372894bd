package server_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shardd/shardd/server"
)

func (r *rig) wantRefusal(cfg server.Config, advice string) {
	r.Helper()
	started, err := server.Start(cfg)
	if err == nil {
		r.must(started.Close())
	}
	if !errors.Is(err, server.ErrConfig) || !strings.Contains(err.Error(), advice) {
		r.Errorf("got %v, want an ErrConfig that mentions %q", err, advice)
	}
}

func TestBadConfigIsRefusedBeforeTheDirectoryIsMade(t *testing.T) {
	r := newRig(t)
	running := r.start(r.config())
	for _, test := range []struct {
		cfg    server.Config
		advice string
	}{
		{server.Config{Listen: "0.0.0.0:0", Advertise: "127.0.0.1:1"}, "--insecure"},
		{server.Config{Listen: ":0"}, "--insecure"},
		{server.Config{Listen: "0.0.0.0:0", Insecure: true}, "--advertise"},
		{server.Config{Listen: "127.0.0.1"}, "a host and a port"},
		{server.Config{Listen: running.Addr()}, "another port with --listen"},
		{server.Config{Listen: "127.0.0.1:0", HTTP: running.HTTPAddr()}, "another port with --http"},
		{server.Config{Listen: "127.0.0.1:0", Advertise: "0.0.0.0:7400"}, "wildcard"},
		{server.Config{Listen: "127.0.0.1:0", Join: []string{"127.0.0.1"}}, "--join"},
		{server.Config{Listen: "127.0.0.1:0", Zone: strings.Repeat("z", 200)}, "--zone"},
		{server.Config{Listen: "127.0.0.1:0", Memory: 1 << 20}, "--memory"},
	} {
		test.cfg.Data = filepath.Join(t.TempDir(), "data")
		r.wantRefusal(test.cfg, test.advice)
		if _, err := os.Stat(test.cfg.Data); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("the refusal that mentions %q made the directory", test.advice)
		}
	}
	r.wantRefusal(server.Config{Listen: "127.0.0.1:0"}, "--data")
}

func TestDirectoryInUse(t *testing.T) {
	r := newShortRig(t)
	running := r.cluster(1, 1)[0]
	r.put(running, "a", "1")
	r.wantRefusal(running.cfg, running.cfg.Data)
	r.wantValue(running, "a", "1")
}

func TestMemberKeepsItsClusterName(t *testing.T) {
	r := newRig(t)
	member := r.cluster(1, 1)[0]
	r.must(member.Close())
	member.cfg.Cluster = "other"
	r.wantRefusal(member.cfg, "--cluster")
	member.cfg.Cluster = ""
	if got := r.hello(r.start(member.cfg)).ClusterName; got != r.name {
		t.Errorf("with no name given the cluster is %q, want the stored %q", got, r.name)
	}
}

func TestLongestLabelsFitInGossip(t *testing.T) {
	r := newRig(t)
	r.name = (r.name + strings.Repeat("n", 128))[:128]
	cfg := r.config(r.cluster(1, 1)[0])
	cfg.Zone = strings.Repeat("z", 128)
	r.wantID(r.start(cfg), 2)
}
