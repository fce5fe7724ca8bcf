package firestorex

import "time"

// LimitMutateFunctions lets tests wait less long for a function that blocks.
func (c *Client) LimitMutateFunctions(d time.Duration) {
	sharedCallsOf(c.core).mutations.MaxChangeTime = d
}

// WaitingToMutate lets tests line up calls in a known order.
func (c *Client) WaitingToMutate() int { return sharedCallsOf(c.core).mutations.Pending() }

// WaitingToGet is the same for gets.
func (c *Client) WaitingToGet() int { return sharedCallsOf(c.core).gets.Pending() }
