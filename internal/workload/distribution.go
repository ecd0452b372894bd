package workload

import "math"

// Distribution is how callers choose keys.
type Distribution string

// The distributions.
const (
	Uniform Distribution = "uniform"
	// Zipfian favours a few keys, which are scattered over the dataset.
	Zipfian Distribution = "zipfian"
	// Latest is as skewed as Zipfian, towards the last keys, which are those inserted last.
	Latest Distribution = "latest"
	// Sequential has the callers go through the keys in order between them, again and again.
	Sequential Distribution = "sequential"
)

// Distributions lists every Distribution.
var Distributions = []Distribution{Uniform, Zipfian, Latest, Sequential}

const (
	// skew is YCSB's exponent. The standard library's Zipf takes only those above 1.
	skew = 0.99
	// scatter is a prime above maxKeys, so multiplying by it gives each rank a key of its own.
	scatter = 2_654_435_761
	// exactTerms is how many terms of a sum are added up before an integral stands in for the rest.
	exactTerms = 1000
)

// choose draws the number of a key that is there.
func (c *caller) choose(p *plan) int {
	switch p.distribution {
	case Zipfian:
		return int(uint64(p.zipf.rank(c.random.Uint64())) * scatter % uint64(c.data.Keys))
	case Latest:
		return p.inserts.present() - 1 - p.zipf.rank(c.random.Uint64())
	case Sequential:
		c.turns++
		return (c.index + (c.turns-1)*p.callers) % c.data.Keys
	default:
		return c.draw(c.data.Keys)
	}
}

// zipf draws ranks below count as YCSB does, by the method of Gray and others: the first two exactly, the rest closely.
type zipf struct {
	count                 int
	total, firstTwo, tail float64
}

func newZipf(count int) zipf {
	z := zipf{count: count, total: weightOf(count), firstTwo: weightOf(2)}
	z.tail = (1 - math.Pow(2/float64(count), 1-skew)) / (1 - z.firstTwo/z.total)
	return z
}

// weightOf sums the weights of the first ranks.
func weightOf(ranks int) (sum float64) {
	for rank := range min(ranks, exactTerms) {
		sum += math.Pow(float64(rank+1), -skew)
	}
	if ranks > exactTerms {
		sum += (math.Pow(float64(ranks)+0.5, 1-skew) - math.Pow(exactTerms+0.5, 1-skew)) / (1 - skew)
	}
	return sum
}

func (z zipf) rank(random uint64) int {
	switch u := float64(random>>11) / (1 << 53); {
	case u*z.total < 1:
		return 0
	case u*z.total < z.firstTwo:
		return 1
	default:
		return min(int(float64(z.count)*math.Pow(z.tail*(u-1)+1, 1/(1-skew))), z.count-1)
	}
}
