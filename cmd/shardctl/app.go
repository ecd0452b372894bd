package main

import (
	"cmp"
	"context"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/shardd/shardd/client"
)

const (
	endpointsVariable = "SHARDCTL_ENDPOINTS"
	certsVariable     = "SHARDCTL_CERTS"
)

// app is what every command shares: the global flags, and standard input and output.
type app struct {
	endpoints string
	certs     string
	timeout   time.Duration
	in        *os.File
	out       *output
}

func defaultEndpoints() string { return cmp.Or(os.Getenv(endpointsVariable), "127.0.0.1:7400") }

// call connects and does one short piece of work, all within --timeout.
func (a *app) call(work func(context.Context, *client.Client) error) error {
	deadline := time.Now().Add(a.timeout)
	return a.job(func(ctx context.Context, db *client.Client) error {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		return work(ctx, db)
	})
}

// job connects within --timeout, then works with no limit but Ctrl-C.
func (a *app) job(work func(context.Context, *client.Client) error) error {
	ctx, stop := interruptible()
	defer stop()
	shown := startProgress("waiting for a node to answer at " + a.endpoints)
	db, err := a.dial(ctx)
	if shown.finish(); err != nil {
		return err
	}
	defer db.Close()
	return work(ctx, db)
}

// interruptible ends at the first Ctrl-C, so that the command can say what became of its change. A second one kills.
func interruptible() (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

func (a *app) dial(ctx context.Context) (*client.Client, error) {
	if a.timeout <= 0 {
		return nil, badInput("--timeout is %v: it must be above zero, such as 10s", a.timeout)
	}
	endpoints, err := parseEndpoints(a.endpoints)
	if err != nil {
		return nil, err
	}
	return within(ctx, a.timeout, func(ctx context.Context) (*client.Client, error) {
		return client.Dial(ctx, client.Config{Endpoints: endpoints, Certs: a.certs})
	})
}

// within gives one call of a long job its deadline.
func within[T any](ctx context.Context, limit time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return call(ctx)
}

func parseEndpoints(list string) ([]string, error) {
	endpoints := strings.Fields(strings.ReplaceAll(list, ",", " "))
	if len(endpoints) == 0 {
		return nil, badInput("--endpoints is empty: give the address of a node, such as 127.0.0.1:7400")
	}
	for _, endpoint := range endpoints {
		_, port, _ := net.SplitHostPort(endpoint)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return nil, badInput("endpoint %q is not a host and a port: write it like 127.0.0.1:7400", endpoint)
		}
	}
	return endpoints, nil
}
