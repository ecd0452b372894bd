package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"

	"golang.org/x/sync/errgroup"
)

// profile records CPU profiles for the trial's duration, if they were asked for. Calling finish waits for the files.
func (t trial) profile(ctx context.Context) (finish func()) {
	if t.profiles == "" {
		return func() {}
	}
	var recorders errgroup.Group
	recorders.Go(func() error {
		return save(t.profiles+"-client.prof", func(w io.Writer) error { return profileSelf(ctx, w, t.duration) })
	})
	for i, address := range t.cluster.profilers() {
		recorders.Go(func() error {
			path := fmt.Sprintf("%s-n%d.prof", t.profiles, i+1)
			return save(path, func(w io.Writer) error { return profileNode(ctx, w, address, t.duration) })
		})
	}
	return func() {
		if err := recorders.Wait(); err != nil {
			log.Printf("a profile is missing: %v", err)
		}
	}
}

func save(path string, write func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

func profileSelf(ctx context.Context, w io.Writer, d time.Duration) error {
	if err := pprof.StartCPUProfile(w); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	sleep(ctx, d)
	return nil
}

func profileNode(ctx context.Context, w io.Writer, address string, d time.Duration) error {
	url := fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%d", address, max(1, int(d.Seconds())))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	_, err = io.Copy(w, response.Body)
	return err
}
