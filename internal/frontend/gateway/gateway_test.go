package gateway

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyARequestThatIsLargeWaitsForAPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newJSONAPI(sink{})
		answered := func(valueBytes int) bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			put := strings.NewReader(`{"key":"aw==","value":"` + strings.Repeat("a", valueBytes) + `"}`)
			request, response := httptest.NewRequestWithContext(ctx, http.MethodPost, "/v3/kv/put", put), httptest.NewRecorder()
			request.ContentLength = -1 // It comes in chunks.
			api.ServeHTTP(response, request)
			return response.Code == http.StatusOK && response.Body.Len() > 0
		}
		for range maxLarge {
			api.large <- struct{}{}
		}
		if !answered(4) {
			t.Error("a small request waits behind the large ones")
		}
		if answered(2 * smallBytes) {
			t.Error("a large request is served without a place")
		}
		<-api.large
		if !answered(2*smallBytes) || len(api.large) != maxLarge-1 {
			t.Error("a large request does not take the free place and give it back")
		}
	})
}
