package ids_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/firestorex/firestorex/ids"
)

var secret = []byte(strings.Repeat("s", 32))

// checkEven fails unless counts fall evenly on the 62 letters and digits. Chance
// takes chi-squared past 160 once in 10^10 runs; the SDK's bias gives thousands.
func checkEven(t *testing.T, counts map[byte]int) {
	t.Helper()
	total := 0
	for _, n := range counts {
		total += n
	}
	want, chi2 := float64(total)/62, 0.0
	for _, n := range counts {
		chi2 += (float64(n) - want) * (float64(n) - want) / want
	}
	if len(counts) != 62 || chi2 > 160 {
		t.Errorf("%d characters with chi-squared %.0f, want 62 and at most 160", len(counts), chi2)
	}
}

func TestNewIsUnbiased(t *testing.T) {
	t.Parallel()
	shape := regexp.MustCompile(`^[0-9A-Za-z]{20}$`)
	counts, seen := map[byte]int{}, map[string]bool{}
	for range 20_000 {
		id := ids.New()
		if !shape.MatchString(id) || seen[id] {
			t.Fatalf("New() = %q, which is malformed or a repeat", id)
		}
		seen[id] = true
		for _, c := range []byte(id) {
			counts[c]++
		}
	}
	checkEven(t, counts)
}

func TestNewUUIDIsRandom(t *testing.T) {
	t.Parallel()
	if u, err := uuid.Parse(ids.NewUUID()); err != nil || u.Version() != 4 {
		t.Errorf("got %v, %v; want a version 4 UUID", u, err)
	}
}

func TestSequentialKeysSpread(t *testing.T) {
	t.Parallel()
	forms := map[string]func(string) (string, error){
		"Scatter": ids.Scatter,
		"Keyed":   func(key string) (string, error) { return ids.Keyed(secret, key) },
	}
	for name, derive := range forms {
		for _, format := range []string{"Customer%d", "%09d", "2026-01-02T03:04:05.%06dZ"} {
			t.Run(name+"/"+format, func(t *testing.T) {
				first, second := map[byte]int{}, map[byte]int{}
				var all []string
				rises := 0
				for i := range 10_000 {
					id, err := derive(fmt.Sprintf(format, i))
					if err != nil {
						t.Fatal(err)
					}
					if i > 0 && id > all[i-1] {
						rises++
					}
					all = append(all, id)
					first[id[0]]++
					second[id[1]]++
				}
				checkEven(t, first)
				checkEven(t, second)
				if rises < 4800 || rises > 5200 {
					t.Errorf("%d of 10000 IDs sort after the one before, want about half", rises)
				}
				if slices.Sort(all); len(slices.Compact(all)) != 10_000 {
					t.Error("two keys share an ID")
				}
			})
		}
	}
}

func TestGoldenVectors(t *testing.T) {
	t.Parallel()
	var golden struct {
		Secret  string
		Vectors []struct{ Key, Scatter, Keyed string }
	}
	data, err := os.ReadFile("testdata/v1.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(data, &golden); err != nil || len(golden.Vectors) == 0 {
		t.Fatalf("no vectors: %v", err)
	}
	for _, v := range golden.Vectors {
		if got, err := ids.Scatter(v.Key); got != v.Scatter {
			t.Errorf("Scatter(%q) = %q, %v; want %q", v.Key, got, err, v.Scatter)
		}
		if got, err := ids.Unscatter(v.Scatter); got != v.Key {
			t.Errorf("Unscatter(%q) = %q, %v; want %q", v.Scatter, got, err, v.Key)
		}
		if got, err := ids.Keyed([]byte(golden.Secret), v.Key); got != v.Keyed {
			t.Errorf("Keyed(%q) = %q, %v; want %q", v.Key, got, err, v.Keyed)
		}
	}
}

func TestValidIDs(t *testing.T) {
	t.Parallel()
	for _, id := range []string{"a", "...", "__", "___", "__a", "a__", "a b", "é", `a\b`, strings.Repeat("é", 750)} {
		if err := ids.Validate(id); err != nil {
			t.Errorf("Validate(%q) = %v", id, err)
		}
	}
}

func TestNumericIDsFromDatastore(t *testing.T) {
	t.Parallel()
	for id, want := range map[string]bool{
		"__id123__": true, "__id-7__": true, "__id9223372036854775807__": true, "__id-9223372036854775808__": true,
		"__id__": false, "__idx__": false, "__id+1__": false, "__id01__": false, "__id1_0__": false, "__123__": false,
		"__id9223372036854775808__": false,
	} {
		if err := ids.Validate(id); ids.IsNumeric(id) != want || (err == nil) != want {
			t.Errorf("%s: IsNumeric = %v and Validate = %v, want it accepted: %v", id, ids.IsNumeric(id), err, want)
		}
	}
	for _, id := range []string{"123", "123__", "__id123"} {
		if ids.IsNumeric(id) {
			t.Errorf("IsNumeric(%q) = true", id)
		}
	}
}

func TestErrorsNameTheRuleAndNotTheInput(t *testing.T) {
	t.Parallel()
	const private = "hunter"
	second := func(_ string, err error) error { return err }
	good, _ := ids.Scatter(private)
	for i, tc := range []struct {
		err  error
		want string
	}{
		{ids.Validate(""), "empty"},
		{ids.Validate(private + strings.Repeat("é", 747) + "x"), "1500 bytes"},
		{ids.Validate(private + "\xff"), "UTF-8"},
		{ids.Validate(private + "/b"), "slash"},
		{ids.Validate("."), "period"},
		{ids.Validate(".."), "period"},
		{ids.Validate("____"), "reserved"},
		{ids.Validate("__" + private + "__"), "reserved"},
		{second(ids.Scatter("")), "empty"},
		{second(ids.Scatter(private + strings.Repeat("x", ids.MaxKeyLen-len(private)+1))), "at most 1116 bytes"},
		{second(ids.Unscatter(private)), "not made by Scatter"},
		{second(ids.Unscatter(good[:len(good)-4])), "not made by Scatter"},
		{second(ids.Unscatter(good + "\n")), "not made by Scatter"},
		{second(ids.Unscatter(strings.Replace(good, "-1-", "-2-", 1))), "version 2, which is newer"},
		{second(ids.Keyed(secret[:31], private)), "at least 32 bytes"},
		{second(ids.Keyed(secret, "")), "empty"},
	} {
		if !errors.Is(tc.err, ids.ErrInvalid) || status.Code(tc.err) != codes.InvalidArgument ||
			!strings.Contains(tc.err.Error(), tc.want) || strings.Contains(tc.err.Error(), private) {
			t.Errorf("case %d: got %v, want an ErrInvalid that mentions %q and not the input", i, tc.err, tc.want)
		}
	}
}

func FuzzScatter(f *testing.F) {
	for _, key := range []string{"a/b", "..", "__x__", "\xff\x00", strings.Repeat("/", ids.MaxKeyLen)} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		if key == "" || len(key) > ids.MaxKeyLen {
			t.Skip()
		}
		id, err := ids.Scatter(key)
		if err != nil || ids.Validate(id) != nil || url.QueryEscape(id) != id {
			t.Fatalf("Scatter(%q) = %q, %v; want a valid ID that is safe in a URL", key, id, err)
		}
		if back, err := ids.Unscatter(id); back != key {
			t.Fatalf("Unscatter(Scatter(%q)) = %q, %v", key, back, err)
		}
	})
}

func FuzzUnscatter(f *testing.F) {
	good, _ := ids.Scatter("Customer1")
	for _, id := range []string{good, good + "=", good[1:], "00000000-1-QQ", "00000000-1-\n", ids.New(), ""} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		key, err := ids.Unscatter(id)
		if err != nil {
			if !errors.Is(err, ids.ErrInvalid) {
				t.Fatalf("Unscatter(%q) = %v, want ErrInvalid", id, err)
			}
		} else if again, _ := ids.Scatter(key); again != id {
			t.Fatalf("Unscatter accepts %q for the key whose ID is %q", id, again)
		}
	})
}
