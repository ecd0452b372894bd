package main

import (
	"cmp"
	"context"
	"os"
	"strings"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/kv"
)

const (
	endpointsVariable = "SHARDCTL_ENDPOINTS"
	certsVariable     = "SHARDCTL_CERTS"
)

func defaultEndpoints() string { return cmp.Or(os.Getenv(endpointsVariable), "127.0.0.1:7400") }

func defaultCerts() string { return os.Getenv(certsVariable) }

// app is what every command shares: the global flags, and standard input and output.
type app struct {
	endpoints string
	certs     string
	timeout   time.Duration
	in        *os.File
	out       *output
}

// clientFunc is the part of a command that needs the cluster.
type clientFunc = func(context.Context, *client.Client) error

// call connects and does one short piece of work, all within --timeout.
func (a *app) call(work clientFunc) error {
	deadline := time.Now().Add(a.timeout)
	return a.job(func(ctx context.Context, db *client.Client) error {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		return work(ctx, db)
	})
}

// job connects within --timeout, and then runs work with no limit but Ctrl-C.
func (a *app) job(work clientFunc) error {
	ctx, stop := cli.Interruptible()
	defer stop()
	shown := startProgress("waiting for a node to answer at " + a.endpoints)
	db, err := a.dial(ctx)
	shown.finish()
	if err != nil {
		return err
	}
	defer db.Close()
	return work(ctx, db)
}

// dial connects to --endpoints within --timeout.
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

// withOperands makes a command's body from its three steps. parse checks the command line, so that bad input is refused
// before any node is asked. connect is app.call or app.job. work gets the client, and what parse has returned.
func withOperands[T any](
	parse func(args []string) (T, error), connect func(clientFunc) error, work func(context.Context, *client.Client, T) error,
) func(args []string) error {
	return func(args []string) error {
		parsed, err := parse(args)
		if err != nil {
			return err
		}
		return connect(func(ctx context.Context, db *client.Client) error { return work(ctx, db, parsed) })
	}
}

// connected is withOperands for a command that has nothing to check before it connects.
func connected(connect func(clientFunc) error, work func(context.Context, *client.Client, []string) error) func([]string) error {
	return withOperands(func(args []string) ([]string, error) { return args, nil }, connect, work)
}

// within runs one call with a deadline, for a job that has none as a whole.
func within[T any](ctx context.Context, limit time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return call(ctx)
}

// parseEndpoints splits a list of addresses at commas and spaces, and checks that each has a port.
func parseEndpoints(list string) ([]string, error) {
	endpoints := strings.Fields(strings.ReplaceAll(list, ",", " "))
	if len(endpoints) == 0 {
		return nil, badInput("--endpoints is empty: give the address of a node, such as 127.0.0.1:7400")
	}
	for _, endpoint := range endpoints {
		if !kv.ValidEndpoint(endpoint) {
			return nil, badInput("endpoint %q is not a host and a port: write it like 127.0.0.1:7400", endpoint)
		}
	}
	return endpoints, nil
}
