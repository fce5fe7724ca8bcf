package retry

// Isolate finds the items for which the server refuses a batch, since a refusal
// does not say. It sends the items together. While a part fails with an error that
// is splittable, it sends each half of that part in turn. done is called once for
// every part that went through, stands alone, or failed for another reason.
//
// A few bad items among n cost about 2·log₂(n) further requests each.
func Isolate[T any](items []T, splittable func(error) bool, send func([]T) error, done func([]T, error)) {
	err := send(items)
	if err == nil || len(items) <= 1 || !splittable(err) {
		done(items, err)
		return
	}
	half := len(items) / 2
	Isolate(items[:half:half], splittable, send, done)
	Isolate(items[half:], splittable, send, done)
}
