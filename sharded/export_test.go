package sharded

// Pending returns how many calls of Add on c's client have no answer yet.
func (c *Counter) Pending() int { return batcherOf(c.client).Pending() }
