package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
)

const (
	// fenceVariable passes the lock's fencing token to the command.
	fenceVariable = "SHARDD_FENCE"
	// graceDivisor gives the command a twentieth of the time to live in which to stop. That is half of the margin: a lock
	// counts as lost a tenth of its time to live before it can expire.
	graceDivisor = 20
	// lostReleaseTimeout bounds the release of a lost lock, whose cluster is likely out of reach.
	lostReleaseTimeout = time.Second
)

// forwardedSignals are passed on to the command's process group.
var forwardedSignals = []os.Signal{
	syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH,
}

// lockedRun is a command to run under a lock.
type lockedRun struct {
	*app
	writeFlags
	key     string
	value   []byte
	command *exec.Cmd
	// bounded makes --timeout apply to the wait for the lock.
	bounded bool
}

func lockCommand(a *app) *cobra.Command {
	r := lockedRun{app: a, writeFlags: writeFlags{ttl: 10 * time.Second}}
	cmd := &cobra.Command{
		Use:   "lock KEY [flags] -- COMMAND...",
		Short: "Run a command while holding a lock, and exit with its code",
		Long: `Run a command while holding a lock, and exit with its code, or with 128 plus the signal that ended it.
The lock is KEY, which is renewed meanwhile and then deleted. While another holds it, this waits: for ever, unless
--timeout is given. The command finds KEY's revision in $` + fenceVariable + `, which is larger for each holder than for the last.

The command runs in a process group of its own, to which signals are passed on. If the lock is lost, the group gets
SIGTERM, then SIGKILL a twentieth of --ttl later and before KEY can expire, and the exit code is 4. Whatever the
command leaves running in the group is stopped likewise. If shardctl is killed, so is the group.`,
		Example: `  shardctl lock locks/migrate -- ./migrate.sh
  shardctl lock leaders/billing --ttl 30s --value "$(hostname)" -- ./billing --serve
  shardctl lock locks/nightly --if-absent -- sh -c 'echo "fence $SHARDD_FENCE"'`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return fmt.Errorf("give a key, then --, then a command: %s", cmd.UseLine())
			}
			return nil
		},
	}
	r.addTTL(cmd, "the `time` for which the lock outlives a holder that has died (default 10s)")
	r.addIfAbsent(cmd, "exit 1 rather than wait, if another holds the lock")
	typedValue := cmd.Flags().String("value", "", "the `text` to store under the key, such as the holder's address")
	cmd.RunE = a.changing(func(args []string) error {
		key, keyErr := a.out.parseKey(args[0])
		value, valueErr := a.out.parseValue(*typedValue)
		if err := cmp.Or(keyErr, valueErr); err != nil {
			return err
		}
		if _, err := exec.LookPath(args[1]); err != nil {
			return cannotStart(args[1], errors.Unwrap(err))
		}
		r.key, r.value = key, value
		r.command = exec.Command(args[1], args[2:]...)
		r.bounded = r.ifAbsent || cmd.Flags().Changed("timeout")
		return a.job(r.run)
	})
	return cmd
}

func cannotStart(program string, cause error) error {
	return badInput("cannot start %q: %w", program, cause)
}

// run takes the lock, runs the command until it exits or the lock is lost, and releases the lock.
func (r *lockedRun) run(ctx context.Context, db *client.Client) error {
	guard, err := startGuard()
	if err != nil {
		return fmt.Errorf("cannot start the process that guards the command: %w", err)
	}
	defer guard.dismiss()
	lock, err := r.acquire(ctx, db)
	if err != nil {
		return err
	}
	signals := make(chan os.Signal, len(forwardedSignals))
	signal.Notify(signals, slices.DeleteFunc(slices.Clone(forwardedSignals), signal.Ignored)...) // nohup keeps its effect.
	group, err := r.start(ctx, lock)
	if err != nil {
		r.release(lock, r.timeout)
		return err
	}
	guard.watchOver(group)
	lost := supervise(group, lock, signals)
	code := group.stop(r.ttl / graceDivisor)
	guard.dismiss()
	signal.Stop(signals)
	if lost {
		r.release(lock, min(r.timeout, lostReleaseTimeout))
		return r.lostError("the command was stopped")
	}
	if gone := r.release(lock, r.timeout); gone {
		return r.lostError(fmt.Sprintf("the command ran to its end and exited with %d", code))
	}
	if code != exitDone {
		return childExit(code)
	}
	return nil
}

// acquire waits for the lock.
func (r *lockedRun) acquire(ctx context.Context, db *client.Client) (*client.Lock, error) {
	shown := startProgress("locking")
	defer shown.finish()
	shown.waiting("the lock " + r.out.show(r.key) + " is not ours yet")
	take := func(ctx context.Context) (*client.Lock, error) {
		return db.Lock(ctx, r.key, append(r.options(), client.Value(r.value))...)
	}
	if r.bounded {
		return within(ctx, r.timeout, take)
	}
	return take(ctx)
}

// start starts the command with the fencing token in its environment, unless the lock is lost already.
func (r *lockedRun) start(ctx context.Context, lock *client.Lock) (*processGroup, error) {
	switch {
	case ctx.Err() != nil:
		return nil, errors.New("interrupted before the command was started")
	case isLost(lock):
		return nil, fmt.Errorf("the lock %s was lost before the command was started; give a longer --ttl", r.out.show(r.key))
	}
	r.command.Env = append(os.Environ(), fmt.Sprintf("%s=%d", fenceVariable, lock.Fence()))
	r.command.Stdin, r.command.Stdout, r.command.Stderr = r.in, r.out.file, os.Stderr
	group, err := startGroup(r.command)
	if err != nil {
		return nil, cannotStart(r.command.Args[0], err)
	}
	return group, nil
}

// supervise passes signals on until the command exits or the lock is lost.
func supervise(group *processGroup, lock *client.Lock, signals <-chan os.Signal) (lost bool) {
	for {
		select {
		case s := <-signals:
			group.signal(s.(syscall.Signal))
		case <-lock.Done():
			return true
		case <-group.exited:
			return isLost(lock)
		}
	}
}

func isLost(lock *client.Lock) bool {
	select {
	case <-lock.Done():
		return true
	default:
		return false
	}
}

// release unlocks, and reports whether the key had been deleted or replaced. It only warns of other failures, since the
// key expires anyway.
func (r *lockedRun) release(lock *client.Lock, limit time.Duration) (gone bool) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	err := lock.Unlock(ctx)
	gone = errors.Is(err, client.ErrConditionFailed)
	if err != nil && !gone {
		fmt.Fprintln(os.Stderr, "shardctl: the lock is left to expire:", forPeople(err.Error()))
	}
	return gone
}

// lostError is the error for a lock that was lost while the command ran.
func (r *lockedRun) lostError(outcome string) error {
	const message = "the lock %s was lost: its key was deleted or replaced, or could not be renewed in time; %s"
	return failure{fmt.Errorf(message, r.out.show(r.key), outcome), exitMaybeChanged}
}
