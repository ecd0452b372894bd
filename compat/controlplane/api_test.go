package controlplane

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// api calls the API server in plain HTTP. Kubernetes' own client would hide the gaps that the test looks for.
type api struct {
	client     *http.Client
	url, token string
}

// object has the fields that the test reads, of any kind of object or list.
type object struct {
	Metadata struct {
		Name     string
		Revision int64  `json:"resourceVersion,string"`
		Deleted  string `json:"deletionTimestamp"`
	}
	Spec  struct{ NodeName string }
	Items []object
}

// state is the revision of each object of some kind, by name.
type state map[string]int64

func (list object) state() state {
	s := state{}
	for _, item := range list.Items {
		s[item.Metadata.Name] = item.Metadata.Revision
	}
	return s
}

// refusal is an answer that is no success.
type refusal struct {
	code int
	text string
}

func (r *refusal) Error() string { return fmt.Sprintf("%d: %s", r.code, r.text) }

// open returns the body of a successful answer.
func (a *api) open(ctx context.Context, method, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, a.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+a.token)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return nil, &refusal{response.StatusCode, string(text)}
	}
	return response.Body, nil
}

// do makes a call, and decodes its answer unless that is nil.
func (a *api) do(ctx context.Context, method, path, body string, answer *object) error {
	stream, err := a.open(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer stream.Close()
	if answer == nil {
		return nil
	}
	return json.NewDecoder(stream).Decode(answer)
}
