package meta

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
)

func drawOperations(random *rand.Rand) *api.Transaction {
	kinds := []api.Write_Kind{api.Write_PUT, api.Write_ADD, api.Write_DELETE, api.Write_DELETE, api.Write_HOLD}
	t := &api.Transaction{}
	for range 1 + random.IntN(7) {
		key := string(rune('a'+random.IntN(6))) + strings.Repeat("\xff", random.IntN(2)*40) + string(rune('a'+random.IntN(2)))
		t.Then = append(t.Then, &api.Write{Kind: kinds[random.IntN(len(kinds))], Key: []byte(key)})
	}
	SortTransaction(t)
	return t
}

func TestIfSomeWritesSurviveAndSomeAreLostASurvivorLinksToALostOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 20_000 {
		linked := WithLinks(drawOperations(random))
		var lost []string
		var next []Range
		for _, w := range writtenKeys(linked.Then) {
			switch {
			case !w.certain && random.IntN(2) == 0: // It deletes an absent key.
			case random.IntN(2) == 0:
				lost = append(lost, string(w.key))
			case len(linked.ThenLinks) > 0:
				tie, _ := Link(linked.ThenLinks[w.op]).Read(w.key)
				next = append(next, tie.Next)
			}
		}
		found := slices.ContainsFunc(next, func(keys Range) bool { return slices.ContainsFunc(lost, keys.Contains) })
		if len(lost) > 0 && len(next) > 0 && !found {
			t.Fatalf("%v has lost %q, and the rest link to %v", linked.Then, lost, next)
		}
		if err := CheckTransaction(linked); err != nil {
			t.Fatal(err)
		}
	}
}

func TestALinkNamesTheNextKeyAndItsAttempt(t *testing.T) {
	whole := WithLinks(&api.Transaction{Otherwise: []*api.Write{{Key: []byte("user/ann")}, {Kind: api.Write_DELETE, Key: []byte("user/bob")}}})
	attempt := &api.Attempt{Id: []byte("0123456789abcdef")}
	for own, next := range map[string]string{"user/ann": "user/bob", "user/bob": "user/ann"} {
		link := Link(Part(whole, Only(own)).OtherwiseLinks[0]).Of(attempt, true)
		want := Tie{Attempt: TagOf(attempt), Otherwise: true, Next: Only(next), Single: true}
		if tie, ok := link.Read([]byte(own)); !ok || tie != want || len(link) != 14 {
			t.Errorf("%q has the link %q, which says %+v, want %+v", own, link, tie, want)
		}
		for length := range link {
			if _, ok := link[:length].Read([]byte(own)); ok {
				t.Errorf("the first %d bytes of %q pass for a link", length, link)
			}
		}
	}
}
