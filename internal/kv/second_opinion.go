package kv

import (
	"context"
	"slices"

	"github.com/shardd/shardd/api"
)

// secondOpinion is for an answer from a minority of the nodes, which may be cut off from a cluster that is well.
// It asks the other members that this client can reach, and gives the first answer from a majority, or else the one it had.
// minorityOf lists the nodes that an answer's author is in touch with, and is empty if they are no minority.
func secondOpinion[Answer any](
	ctx context.Context, c *Conn, first Answer, minorityOf func(Answer) []uint32, callFor func(*Answer) adminCall,
) Answer {
	asked := minorityOf(first)
	if len(asked) == 0 {
		return first
	}
	ctx, cancel := c.bound(ctx)
	defer cancel()
	greeting, stopGreeting := context.WithTimeout(ctx, lookTimeout)
	defer stopGreeting()
	best, settled := first, false
	for g := range c.greetEach(greeting, c.dialer.anyAddresses("")) {
		var other Answer
		worthAsking := !settled && g.hello.GetPhase() == api.HelloResponse_MEMBER && !slices.Contains(asked, g.hello.Node)
		if worthAsking && whileAlive(ctx, g, callFor(&other)) == nil {
			if minority := minorityOf(other); len(minority) > 0 {
				asked = slices.Concat(asked, minority)
			} else {
				best, settled = other, true
				stopGreeting()
			}
		}
		g.close()
	}
	return best
}

func minorityOfSurvey(survey *api.SurveyResponse) (minority []uint32) {
	for _, n := range survey.Nodes {
		if n.Live && survey.Health.GetCutOff() {
			minority = append(minority, n.Id)
		}
	}
	return minority
}
