package firestorex_test

import (
	"flag"
	"fmt"
	"runtime"
	"testing"
)

// Many tests here wait briefly for a backoff or a slow link. By default only one test runs
// on each core, which would leave the cores idle meanwhile.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", fmt.Sprint(2*runtime.GOMAXPROCS(0))); err != nil { // the command line overrides it
		panic(err)
	}
	m.Run()
}
