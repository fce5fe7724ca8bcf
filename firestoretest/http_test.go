package firestoretest_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/firestorex/firestorex/firestoretest"
)

func (f *fixture) http(method, path string) (code int, body string) {
	f.t.Helper()
	request, err := http.NewRequestWithContext(f.ctx, method, "http://"+f.Addr()+path, nil)
	check(f.t, err)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	check(f.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(f.t, err)
	return response.StatusCode, string(text)
}

func TestHTTPReadinessAndRefusals(t *testing.T) {
	f := setup(t)
	code, body := f.http(http.MethodGet, "/")
	equal(t, "readiness", code == http.StatusOK && body == "Ok\n", true)
	for path, method := range map[string]string{
		"/":                                  http.MethodPost,
		"/v1/" + f.name("items/a"):           http.MethodGet,
		"/emulator/v1/" + f.name("items/a"):  http.MethodDelete,
		"/emulator/v1/projects/p:ruleSource": http.MethodPut,
	} {
		if code, body := f.http(method, path); code != http.StatusNotImplemented || !strings.Contains(body, "gRPC only") {
			t.Errorf("%s %s: got %d %s", method, path, code, body)
		}
	}
}

func TestHTTPDeleteEmptiesOneDatabase(t *testing.T) {
	onBothBackEnds(t, func(f *fixture) {
		other := connect(f.t, f.Server, "other")
		other.seed(1)
		check(f.t, f.commit(f.write("items/a", 1), f.write("items/b/parts/c", 1)))
		code, _ := f.http(http.MethodDelete, "/emulator/v1/"+f.database+"/documents")
		equal(f.t, "status", code, http.StatusOK)
		wantCode(f.t, f.get("items/a"), codes.NotFound)
		wantCode(f.t, f.get("items/b/parts/c"), codes.NotFound)
		check(f.t, other.get("items/0000"))
	})
}

func TestHTTPDeleteFreesLocksAndTellsListeners(t *testing.T) {
	t.Parallel()
	f := start(t, firestoretest.Options{})
	f.seed(3)
	listener := f.official.Collection("items").Snapshots(f.ctx)
	defer listener.Stop()
	_, err := listener.Next()
	check(t, err)
	_, err = f.lockingRead("items/0000")
	check(t, err)
	f.http(http.MethodDelete, "/emulator/v1/"+strings.Replace(f.database, "(default)", "%28default%29", 1)+"/documents")
	snap, err := listener.Next()
	check(t, err)
	equal(t, "documents left", snap.Size, 0)
	f.seed(1)
}
