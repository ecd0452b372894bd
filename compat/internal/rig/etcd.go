package rig

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/shardd/shardd/internal/test/processes"
)

// restartable is a process that can be run again with the same arguments.
type restartable struct {
	*processes.Process
	log, program string
	args         []string
}

func (r *restartable) Start() error {
	process, err := processes.StartProcess(r.log, r.program, r.args...)
	if err == nil {
		r.Process = process
	}
	return err
}

// run starts one more member.
func (s *Store) run(log, program string, args ...string) (*restartable, error) {
	member := &restartable{log: log, program: Built(program), args: args}
	if err := member.Start(); err != nil {
		return nil, err
	}
	s.members = append(s.members, member)
	return member, nil
}

// startEtcd runs one member of a real etcd, or three if they are to fail.
func (s *Store) startEtcd(ctx context.Context, options Options) error {
	ports, dir, err := s.reserve()
	if err != nil {
		return err
	}
	// A lone member has nobody to wait for before it leads, and is never restarted.
	count, flags := 1, []string{"--unsafe-no-fsync", "--heartbeat-interval=10", "--election-timeout=100"}
	if options.Apart {
		count, flags = 3, nil
	}
	if options.Progress != 0 {
		flags = append(flags, "--watch-progress-notify-interval="+options.Progress.String())
	}
	var peers []string
	for i := range count {
		peers = append(peers, fmt.Sprintf("m%d=http://%s", i, ports.SecondAddress(i)))
	}
	for i := range count {
		name, own, peer := fmt.Sprint("m", i), "http://"+ports.Address(i), "http://"+ports.SecondAddress(i)
		_, err := s.run(filepath.Join(dir, name+".log"), "etcd", append([]string{
			"--name", name, "--data-dir", filepath.Join(dir, name), "--log-level=error",
			"--listen-client-urls", own, "--advertise-client-urls", own,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", strings.Join(peers, ","),
		}, flags...)...)
		if err != nil {
			return err
		}
		s.Endpoints = append(s.Endpoints, ports.Address(i))
	}
	return s.AwaitHealthy(ctx)
}

// checkHealth asks a node's /health.
func checkHealth(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/health", nil)
	if err != nil {
		return err
	}
	request.Close = true // The next server on this port may be another.
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s/health answers %s", url, response.Status)
	}
	return nil
}
