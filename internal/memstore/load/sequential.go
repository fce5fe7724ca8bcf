package load

// extentLag is how many entries an index takes before its known extent moves. The
// lag lets keys that arrive a little out of order count as sequential.
const extentLag = 128

// A keyExtent follows the least and the greatest key of an index. Scattered keys soon
// stop falling outside those; sequential keys always do.
type keyExtent struct {
	seen                   int
	latest, recent, lagged extent
}

type extent struct{ least, greatest string }

func (e *keyExtent) observe(key string) {
	if e.seen == 0 {
		e.latest = extent{key, key}
	}
	e.latest = extent{min(e.latest.least, key), max(e.latest.greatest, key)}
	if e.seen%extentLag == 0 {
		e.lagged, e.recent = e.recent, e.latest
	}
	e.seen++
}

func (e *keyExtent) beyond(key string) bool {
	return e.seen > 2*extentLag && (key < e.lagged.least || key > e.lagged.greatest)
}
