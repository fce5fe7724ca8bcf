package firestorex

// WaitingToMutate lets tests line up calls in a known order.
func (c *Client) WaitingToMutate() int { return sharedCallsOf(c.core).mutations.Pending() }
