package core

import (
	"sync"

	"github.com/firestorex/firestorex/codec"
)

type clientCodec struct {
	once  sync.Once
	codec *codec.Codec
}

// UseCodec gives c the codec of Config.Codec. Call it before c is used.
func (c *Client) UseCodec(chosen *codec.Codec) {
	own := stateIn[clientCodec](&c.state)
	own.once.Do(func() { own.codec = chosen.WithClient(c.sdk) })
}

// Codec returns the codec through which all Go values of c's callers are stored. The
// references that it decodes belong to c.
func (c *Client) Codec() *codec.Codec {
	own := stateIn[clientCodec](&c.state)
	own.once.Do(func() {
		standard, _ := codec.New(nil) // the default options are valid
		own.codec = standard.WithClient(c.sdk)
	})
	return own.codec
}
