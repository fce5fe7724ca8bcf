package core

import (
	"github.com/firestorex/firestorex/event"
	"github.com/firestorex/firestorex/indexes"
)

// indexObservers are those of a client's observers that ask about indexes.
type indexObservers []indexes.Observer

// SetIndexObservers says who is told by [Client.DeclareIndexes]. It is called
// once, before the client is used.
func (c *Client) SetIndexObservers(observers []event.Observer) {
	list := State[indexObservers](c)
	for _, o := range observers {
		if o, ok := o.(indexes.Observer); ok {
			*list = append(*list, o)
		}
	}
}

// DeclareIndexes tells observers such as the advisor which indexes a feature
// relies on. A feature's constructor passes its Indexes method, which is called
// only if there is such an observer.
func (c *Client) DeclareIndexes(spec func() indexes.Spec) {
	for _, o := range *State[indexObservers](c) {
		o.ObserveIndexes(spec())
	}
}
