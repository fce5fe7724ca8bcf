package advisor_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"github.com/google/uuid"

	"github.com/firestorex/firestorex/advisor"
	"github.com/firestorex/firestorex/ids"
)

func generate(n int, id func(i int) string) []string {
	list := make([]string, n)
	for i := range list {
		list[i] = id(i)
	}
	return list
}

// seededID returns an ID like those of ids.New, and the same one for the same seed.
func seededID(seed int) string {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
	random := rand.New(rand.NewPCG(uint64(seed), 5))
	id := make([]byte, 20)
	for i := range id {
		id[i] = letters[random.IntN(len(letters))]
	}
	return string(id)
}

func afterSetting(list []string) *advisor.Advisor {
	a := advisor.New(nil)
	for i, id := range list {
		observe(a, time.Duration(i)*time.Second, "Commit", setRequest("c/"+id, nil))
	}
	return a
}

func TestSequencesAreFoundEvenWhenWritersShuffleThem(t *testing.T) {
	t.Parallel()
	for name, id := range map[string]func(int) string{
		"bare":        func(i int) string { return fmt.Sprint(i) },
		"prefixed":    func(i int) string { return fmt.Sprint("Product ", i) },
		"padded":      func(i int) string { return fmt.Sprintf("order-%08d", i) },
		"falling":     func(i int) string { return fmt.Sprint(1100 - i) },
		"stepped":     func(i int) string { return fmt.Sprint("n", 1000*i) },
		"suffixed":    func(i int) string { return fmt.Sprint(i, "_", seededID(i)[:1+i%9]) },
		"hexadecimal": func(i int) string { return fmt.Sprintf("%08x", i) },
		"two series":  func(i int) string { return fmt.Sprint([]string{"eu-", "us-"}[i%2], i/2) },
		"times":       func(i int) string { return epoch.Add(time.Duration(i) * time.Second).Format(time.RFC3339) },
		"nanoseconds": func(i int) string { return fmt.Sprint(epoch.UnixNano() + int64(i)*12345) },
		"UUIDv7":      func(int) string { return uuid.Must(uuid.NewV7()).String() },
		"UUIDv1":      func(i int) string { return fmt.Sprintf("%08x-e8b4-11f1-9c1d-0242ac120002", 0x3fa00000+i*9000) },
		"half random": func(i int) string { return []string{seededID(i), fmt.Sprint("c", i)}[i%2] },
	} {
		t.Run(name, func(t *testing.T) {
			list := generate(300, id)
			wantRules(t, afterSetting(list[:120]), advisor.RuleSequentialIDs)
			random := rand.New(rand.NewPCG(1, 2))
			for writers := range slices.Chunk(list, 16) {
				random.Shuffle(len(writers), func(i, j int) { writers[i], writers[j] = writers[j], writers[i] })
			}
			wantRules(t, afterSetting(list), advisor.RuleSequentialIDs)
		})
	}
}

func TestRandomIDsAreNoSequence(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(3, 4))
	for name, list := range map[string][]string{
		"auto":               generate(20_000, seededID),
		"UUIDv4":             generate(20_000, func(int) string { return uuid.NewString() }),
		"numbers":            generate(20_000, func(int) string { return fmt.Sprint("user-", random.Int64()) }),
		"rewritten in order": slices.Sorted(slices.Values(generate(20_000, seededID))),
		"a few, over again":  generate(1000, func(i int) string { return fmt.Sprint("shard-", i%30) }),
	} {
		t.Run(name, func(t *testing.T) { wantRules(t, afterSetting(list)) })
	}
}

func TestRampFollowsTheRule(t *testing.T) {
	t.Parallel()
	// play sends rate operations a second, in batches, for some time.
	play := func(a *advisor.Advisor, from, length time.Duration, rate float64) {
		batch := &pb.BatchWriteRequest{}
		for at := from; at < from+length; at += time.Duration(100 / rate * float64(time.Second)) {
			batch.Writes = batch.Writes[:0]
			for range 100 {
				batch.Writes = append(batch.Writes, &pb.Write{Operation: &pb.Write_Delete{Delete: fmt.Sprint(root, "/c/", rand.Int64())}})
			}
			observe(a, at, "BatchWrite", batch)
		}
	}
	const busy = 5 * time.Second
	warmed := func() *advisor.Advisor {
		a := advisor.New(nil)
		for i, rate := range []float64{500, 750, 1125, 1687} {
			play(a, time.Duration(i)*5*time.Minute, busy, rate)
		}
		wantRules(t, a)
		return a
	}
	for name, tc := range map[string]struct {
		at   time.Duration
		rate float64
		want []string
	}{
		"half more after five minutes": {20 * time.Minute, 2500, nil},
		"half more too soon":           {17 * time.Minute, 2500, []string{"ramp"}},
		"an idle hour earns nothing":   {80 * time.Minute, 3500, []string{"ramp"}},
		"cold again after two days":    {48 * time.Hour, 1000, []string{"ramp"}},
	} {
		t.Run(name, func(t *testing.T) {
			a := warmed()
			play(a, tc.at, busy, tc.rate)
			wantRules(t, a, tc.want...)
		})
	}
	t.Run("a trickle earns nothing", func(t *testing.T) {
		a := advisor.New(nil)
		play(a, 0, time.Hour, 1)
		play(a, time.Hour, busy, 700)
		wantRules(t, a, "ramp")
	})
}

func TestABurstNeedNotLast(t *testing.T) {
	t.Parallel()
	a := advisor.New(nil)
	for i := range 3000 {
		at := time.Duration(i) * 10 * time.Microsecond
		observe(a, at, "Commit", setRequest("c/"+ids.New(), map[string]*pb.Value{"n": text(fmt.Sprint(i))}))
		observe(a, at, "Rollback", &pb.RollbackRequest{}) // touches no collection
		if i < 100 {
			observe(a, at, "Commit", setRequest("d/hot", nil))
		}
	}
	wantRules(t, a, advisor.RuleHotDocument, advisor.RuleRamp, advisor.RuleSequentialIndex)
}
