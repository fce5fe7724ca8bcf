package wire

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A version is this prefix and the update time in microseconds, in base 36.
const versionPrefix = "v1."

// Version returns the text that names the state of a document last written at updated.
func Version(updated time.Time) string {
	var buf [16]byte
	return string(strconv.AppendInt(append(buf[:0], versionPrefix...), updated.UnixMicro(), 36))
}

// ParseVersion reverses [Version]. The caller gives its errors a status code.
func ParseVersion(version string) (time.Time, error) {
	digits, ok := strings.CutPrefix(version, versionPrefix)
	if !ok {
		return time.Time{}, fmt.Errorf("the version does not start with %q: it is not from a Doc, or is from a newer release", versionPrefix)
	}
	micros, err := strconv.ParseInt(digits, 36, 64)
	updated := time.UnixMicro(micros)
	if err != nil || micros <= 0 || updated.UTC().Year() > 9999 {
		return time.Time{}, errors.New("the version is malformed")
	}
	return updated, nil
}

// PartMark ends the version of a document that holds only some of its fields, as a query
// with a projection returns it.
const PartMark = ".part"
