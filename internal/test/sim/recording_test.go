package sim

import (
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

func TestARecordingIsHeldToTheChanges(t *testing.T) {
	first := router.News{Revision: 10, Events: []router.Event{{Key: "k", Value: []byte("a")}}}
	second := router.News{Revision: 20, Events: []router.Event{{Key: "k", Value: []byte("b")}}}
	again := router.News{Revision: 30, Events: second.Events}
	for want, c := range map[string]struct {
		changes []router.News
		then    func(*Recording)
	}{
		"":                  {[]router.News{first, second}, func(*Recording) {}},
		"was not stored":    {[]router.News{first}, func(*Recording) {}},
		"no write accounts": {[]router.News{first, second, again}, func(*Recording) {}},
		"not linearizable": {[]router.News{first, second}, func(r *Recording) {
			r.Call("c", "k", nil)(&api.Result{Value: []byte("a"), Revision: 10}, nil)
		}},
		"misses the earlier": {[]router.News{first, second}, func(r *Recording) {
			r.Scan("c", router.Query{})([]*api.KeyValue{{Key: []byte("k"), Value: []byte("a"), Revision: 10}}, 15, nil)
		}},
		"where its conditions were false": {[]router.News{first, second}, func(r *Recording) {
			r.Commit("c", &api.Transaction{Conditions: []*api.Condition{{Key: []byte("k"), Revision: new(int64(10))}}}, 0)(&api.Result{Revision: 25}, nil)
		}},
		"after 0 events gave": {[]router.News{first, second}, func(r *Recording) {
			record := r.Watch("c", meta.Range{}, 5)
			record(router.News{Revision: 5})
			record(second)
		}},
	} {
		r := NewRecording()
		for _, news := range []router.News{first, second} {
			r.Call("c", "k", &router.Change{Value: news.Events[0].Value})(&api.Result{Revision: int64(news.Revision)}, nil)
		}
		c.then(r)
		if err := r.Check(c.changes); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q, for\n%v", err, want, r)
		}
	}
}
