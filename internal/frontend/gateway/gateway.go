// Package gateway serves HTTP/1 on a node's gRPC port, as etcd does: the JSON form of etcd's API, and some plain pages.
//
// A JSON call becomes a gRPC call to the node's own server, over a pipe that has the address and the certificate of the
// caller's connection. So it is admitted, authorized, counted and logged exactly as that caller's gRPC call would be.
//
//   - port.go tells HTTP connections from gRPC ones, and gives each of the former its pipe.
//   - gateway.go has the routes.
//   - body.go bounds what decoding a request may cost.
package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb/gw"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// maxLarge is how many requests above smallBytes are served at once. A request is decoded before it can be admitted.
	maxLarge = 4
	// bodyTimeout is how long a caller has to send a request that is not a stream.
	bodyTimeout = 30 * time.Second
)

// streamedPaths are the methods that take any number of requests.
var streamedPaths = map[string]bool{"/v3/watch": true, "/v3/lease/keepalive": true}

// jsonAPI translates JSON calls to gRPC.
type jsonAPI struct {
	routes *runtime.ServeMux
	// large is a semaphore of maxLarge places.
	large chan struct{}
}

func newJSONAPI(conn grpc.ClientConnInterface) *jsonAPI {
	routes := runtime.NewServeMux(
		runtime.WithMarshalerOption(runtime.MIMEWildcard, newMarshaler()),
		runtime.WithErrorHandler(func(ctx context.Context, m *runtime.ServeMux, to runtime.Marshaler, w http.ResponseWriter, r *http.Request, err error) {
			runtime.DefaultHTTPErrorHandler(ctx, m, to, w, r, statusOf(ctx, err).Err())
		}),
		runtime.WithStreamErrorHandler(statusOf),
	)
	ctx := context.Background()
	if err := errors.Join(
		gw.RegisterKVHandlerClient(ctx, routes, pb.NewKVClient(conn)),
		gw.RegisterWatchHandlerClient(ctx, routes, pb.NewWatchClient(conn)),
		gw.RegisterLeaseHandlerClient(ctx, routes, pb.NewLeaseClient(conn)),
		gw.RegisterClusterHandlerClient(ctx, routes, pb.NewClusterClient(conn)),
		gw.RegisterMaintenanceHandlerClient(ctx, routes, pb.NewMaintenanceClient(conn)),
		gw.RegisterAuthHandlerClient(ctx, routes, pb.NewAuthClient(conn)),
	); err != nil {
		panic(err) // These only fill in a table.
	}
	return &jsonAPI{routes: routes, large: make(chan struct{}, maxLarge)}
}

// statusOf gives the status of a call that has failed. If a request's refusal has ended the call, it is that refusal.
func statusOf(ctx context.Context, err error) *status.Status {
	if refusal, is := status.FromError(context.Cause(ctx)); is && refusal != nil {
		return refusal
	}
	return status.Convert(err)
}

// refuse answers with an error, in the form that the errors of calls have.
func (a *jsonAPI) refuse(w http.ResponseWriter, r *http.Request, err error) {
	runtime.HTTPError(r.Context(), a.routes, newMarshaler(), w, r, err)
}

func (a *jsonAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Any web page can have a browser post to this machine's ports, and a node without certificates would obey.
	if r.Header.Get("Origin") != "" {
		a.refuse(w, r, status.Error(codes.PermissionDenied, "this API takes no calls from web pages; send no Origin header"))
		return
	}
	if rest, old := strings.CutPrefix(r.URL.Path, "/v3beta/"); old {
		r.URL.Path = "/v3/" + rest
	}
	ctx, end := context.WithCancelCause(r.Context())
	defer end(nil)
	r, control := r.WithContext(ctx), http.NewResponseController(w)
	small := r.ContentLength >= 0 && r.ContentLength <= smallBytes
	if streamedPaths[r.URL.Path] && !small {
		// The requests are read while the responses are written, by a goroutine that may outlast this call.
		w.Header().Set("Connection", "close")
		_ = control.EnableFullDuplex()
		defer func() { _ = control.SetReadDeadline(time.Now()) }()
		r.Body = &body{reader: r.Body, limit: smallBytes, refuse: end}
		a.routes.ServeHTTP(w, r)
		return
	}
	// A request in chunks states no length, so only reading it shows whether it is large.
	sent := &body{reader: r.Body, limit: largeBytes}
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	whole, err := io.ReadAll(io.LimitReader(sent, smallBytes+1))
	if err == nil && len(whole) > smallBytes {
		select {
		case a.large <- struct{}{}:
			defer func() { <-a.large }()
		case <-ctx.Done():
			return
		}
		_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
		whole, err = io.ReadAll(io.MultiReader(bytes.NewReader(whole), sent))
	}
	if err != nil {
		a.refuse(w, r, refusalOf(err))
		return
	}
	_ = control.SetReadDeadline(time.Time{})
	r.Body = &body{reader: bytes.NewReader(whole), limit: largeBytes}
	if streamedPaths[r.URL.Path] {
		r.Body = &body{reader: bytes.NewReader(whole), limit: smallBytes, refuse: end}
	}
	a.routes.ServeHTTP(w, r)
}
