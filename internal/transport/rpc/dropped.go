package rpc

import (
	"context"
	"time"
	"weak"
)

// A stream is checked this often at first, and then at an eighth of its age.
const firstDropCheck = 100 * time.Millisecond

// CancelWhenDropped calls cancel some time after stream has become unreachable, unless
// ctx has ended by then. An iterator that is dropped without Stop would otherwise hold
// its stream for as long as its caller's context lasts.
//
// It checks on a timer, because a runtime cleanup runs outside any testing/synctest
// bubble, and would crash a test that made its client inside one.
func CancelWhenDropped[S any](ctx context.Context, stream *S, cancel func()) {
	held, start := weak.Make(stream), time.Now()
	var check func()
	check = func() {
		switch {
		case ctx.Err() != nil:
		case held.Value() == nil:
			cancel()
		default:
			time.AfterFunc(max(firstDropCheck, time.Since(start)/8), check)
		}
	}
	time.AfterFunc(firstDropCheck, check)
}
