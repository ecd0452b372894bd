package conn

import (
	"context"
	"errors"
	"net"
	"testing"
)

func TestANodeWhoseNameCannotBeLookedUpCouldNotBeAsked(t *testing.T) {
	down := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the name server is down")
	}}
	if checkNameService(t.Context(), down, "db2.test:7070") == nil {
		t.Error("a name passed without a name server")
	}
	if err := checkNameService(t.Context(), down, "127.0.0.1:7070"); err != nil {
		t.Errorf("an IP address needs no name server: %v", err)
	}
}
