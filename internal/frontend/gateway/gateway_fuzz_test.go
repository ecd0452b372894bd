package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// sink is a gRPC server that takes any request that can be encoded, and answers with an empty response.
type sink struct{}

func (sink) Invoke(_ context.Context, _ string, request, _ any, _ ...grpc.CallOption) error {
	return (&sinkStream{}).SendMsg(request)
}

func (sink) NewStream(ctx context.Context, _ *grpc.StreamDesc, _ string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return &sinkStream{ctx: ctx, sent: make(chan struct{})}, nil
}

// sinkStream answers once, after the last request.
type sinkStream struct {
	grpc.ClientStream
	ctx      context.Context
	sent     chan struct{}
	answered bool
}

func (s *sinkStream) SendMsg(request any) error {
	_, err := proto.Marshal(request.(proto.Message))
	return err
}

func (s *sinkStream) CloseSend() error {
	close(s.sent)
	return nil
}

func (s *sinkStream) Header() (metadata.MD, error) { return metadata.MD{}, nil }

func (s *sinkStream) RecvMsg(any) error {
	<-s.sent
	if s.answered {
		return io.EOF
	}
	s.answered = true
	return s.ctx.Err()
}

// FuzzJSON holds that any body is either passed on or refused as the caller's fault, in JSON.
func FuzzJSON(f *testing.F) {
	paths := []string{"/v3/kv/txn", "/v3/watch", "/v3/kv/range", "/v3beta/kv/put", "/v3/lease/keepalive", "/v3/maintenance/alarm"}
	f.Add(uint8(0), []byte(`{"compare":[{"key":"aw==","target":"MOD","mod_revision":"2"}],"success":[{"request_txn":{}}]}`))
	f.Add(uint8(0), []byte(strings.Repeat(`{"success":[{"request_txn":`, maxDepth)+"{}"+strings.Repeat("}]}", maxDepth)))
	f.Add(uint8(1), []byte(`{"create_request":{"key":"aw==","filters":["NOPUT",1]}} {"progress_request":{}} [`))
	f.Add(uint8(2), []byte(`{"key":"aw==","revision":1.5e3,"sort_order":9}`))
	f.Add(uint8(3), []byte(`{"key":"not base64"}`))
	f.Add(uint8(4), []byte(`{"ID":7}{"ID":"-1"}null`))
	api := newJSONAPI(sink{})
	f.Fuzz(func(t *testing.T, path uint8, body []byte) {
		response := httptest.NewRecorder()
		api.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodPost, paths[int(path)%len(paths)], bytes.NewReader(body)))
		if response.Code != http.StatusOK && response.Code != http.StatusBadRequest || !json.Valid(response.Body.Bytes()) {
			t.Errorf("the answer is %d: %s", response.Code, response.Body)
		}
	})
}
