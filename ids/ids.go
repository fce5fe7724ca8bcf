// Package ids makes document IDs that spread writes evenly over a collection.
//
// Firestore splits a collection into ranges of IDs. IDs that count up, such as
// "Customer1" and "Customer2", or that begin with a time, send every new write
// to one range. Choose by what you have:
//
//   - no key: [New], or [NewUUID] where another system expects a UUID;
//   - a sequential or natural key: [Scatter], which [Unscatter] reverses;
//   - a key that must not show in document names: [Keyed];
//   - an ID from outside the program: check it with [Validate].
//
// The same key always gives the same ID, in every release. Errors never repeat
// a key or an ID, since either may be personal data.
package ids

import (
	"crypto/rand"

	"github.com/google/uuid"
)

// alphabet is that of the official SDKs' auto IDs. Derived IDs begin with it
// too, so both kinds fall evenly over the same ranges.
const (
	alphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	base     = 62
)

// New returns a random ID of 20 letters and digits, like the SDK's auto IDs
// except that every character is equally likely. It holds 119 random bits.
func New() string {
	const unbiasedLimit = 256 / base * base // bytes from here up would favour some characters
	id := make([]byte, 0, 20)
	for {
		var random [24]byte
		rand.Read(random[:])
		for _, b := range random {
			if b >= unbiasedLimit {
				continue
			}
			if id = append(id, alphabet[b%base]); len(id) == cap(id) {
				return string(id)
			}
		}
	}
}

// NewUUID returns a random (version 4) UUID. The versions that begin with a
// time, such as 1, 6 and 7, make poor document IDs: pass those to [Scatter].
func NewUUID() string { return uuid.NewString() }
