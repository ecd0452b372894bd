package router

// queue is a list linked through the calls, so that queueing allocates nothing and a cancelled call leaves at once.
// It holds only calls that somebody waits for, which is its bound.
type queue struct{ first, last *Call }

func (q *queue) empty() bool { return q.first == nil }

func (q *queue) pushBack(c *Call) { q.insert(c, q.last, nil) }

func (q *queue) pushFront(c *Call) { q.insert(c, nil, q.first) }

func (q *queue) insert(c, prev, next *Call) {
	c.queue = q
	c.prev, c.next = prev, next
	*q.after(prev), *q.before(next) = c, c
}

func (q *queue) remove(c *Call) *Call {
	*q.after(c.prev), *q.before(c.next) = c.next, c.prev
	c.queue, c.prev, c.next = nil, nil, nil
	return c
}

// drainTo moves every call to the back of another queue.
func (q *queue) drainTo(other *queue) {
	for !q.empty() {
		other.pushBack(q.remove(q.first))
	}
}

// after is the pointer that leads on from a call, or from the front if c is nil.
func (q *queue) after(c *Call) **Call {
	if c == nil {
		return &q.first
	}
	return &c.next
}

// before is the pointer that leads back from a call, or from the end if c is nil.
func (q *queue) before(c *Call) **Call {
	if c == nil {
		return &q.last
	}
	return &c.prev
}
