package placement

// Planner holds the directory of shards and the orders that are outstanding. It is not safe for concurrent use.
type Planner struct{}

// NewPlanner knows of no shard.
func NewPlanner() *Planner { return &Planner{} }

// Learn takes a leader's report, which may be late, doubled or out of order.
func (p *Planner) Learn(Shard) {}

// Failed says that a leader refused an order.
func (p *Planner) Failed(Order) {}

// Plan makes one pass over the cluster.
func (p *Planner) Plan(Cluster) Plan { return Plan{} }
