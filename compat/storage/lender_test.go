package storage

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shardd/shardd/compat/internal/rig"
	"github.com/shardd/shardd/internal/test/expect"
)

// lend gives a new store to whoever connects, until the test ends. It returns the setting by which the stand-in finds it.
//
// A borrower sends a line with the interval of progress reports that it needs, and gets a line of URLs.
// The store goes when the connection does.
func lend(t *testing.T) (setting string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	var loans sync.WaitGroup
	count := 0
	loans.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			count++
			loans.Go(func() {
				defer conn.Close()
				if err := lendOne(t.Context(), conn); err != nil {
					t.Error(err)
				}
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		loans.Wait()
		t.Logf("lent %d stores", count)
	})
	return "COMPAT_LENDER=" + listener.Addr().String()
}

func lendOne(ctx context.Context, conn net.Conn) error {
	line, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		return err
	}
	progress, err := time.ParseDuration(strings.TrimSpace(line))
	if err != nil {
		return err
	}
	store, err := rig.Start(ctx, rig.Options{Cuts: cuts, Progress: progress})
	if err != nil {
		return err
	}
	fmt.Fprintln(conn, strings.Join(store.URLs(), " "))
	_, _ = io.Copy(io.Discard, conn) // However the connection ends, the loan is over.
	return store.Close()
}
