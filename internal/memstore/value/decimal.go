package value

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// The limits of IEEE 754's decimal128.
const (
	maxDecimalDigits   = 34
	minDecimalExponent = -6176
	maxDecimalExponent = 6111
)

var decimalSyntax = regexp.MustCompile(`^([+-]?)(\d*)\.?(\d*)(?:e([+-]?\d+))?$`)

// A decimal is a BSON Decimal128: digits × 10^exponent, or NaN or an infinity.
type decimal struct {
	sign     string // "-" or empty
	digits   string // with no leading zeros, so empty for zero
	exponent int
	special  string // "NaN" or "Infinity", in place of the digits
}

// parseDecimal reports false for text that is no number, or one that a
// Decimal128 could hold only by rounding.
func parseDecimal(text string) (decimal, bool) {
	switch text = strings.ToLower(text); text {
	case "nan", "-nan":
		return decimal{special: "NaN"}, true
	case "inf", "+inf", "infinity", "+infinity":
		return decimal{special: "Infinity"}, true
	case "-inf", "-infinity":
		return decimal{sign: "-", special: "Infinity"}, true
	}
	m := decimalSyntax.FindStringSubmatch(text)
	if m == nil || m[2]+m[3] == "" {
		return decimal{}, false
	}
	exponent, err := strconv.ParseInt(cmp.Or(m[4], "0"), 10, 32)
	if err != nil {
		return decimal{}, false
	}
	d := decimal{sign: strings.TrimPrefix(m[1], "+"), digits: strings.TrimLeft(m[2]+m[3], "0"), exponent: int(exponent) - len(m[3])}
	if d.digits == "" {
		d.exponent = min(max(d.exponent, minDecimalExponent), maxDecimalExponent)
	}
	// Moving zeros between the digits and the exponent may bring both within limits.
	for strings.HasSuffix(d.digits, "0") && (len(d.digits) > maxDecimalDigits || d.exponent < minDecimalExponent) {
		d.digits, d.exponent = d.digits[:len(d.digits)-1], d.exponent+1
	}
	for len(d.digits) < maxDecimalDigits && d.exponent > maxDecimalExponent {
		d.digits, d.exponent = d.digits+"0", d.exponent-1
	}
	return d, len(d.digits) <= maxDecimalDigits && minDecimalExponent <= d.exponent && d.exponent <= maxDecimalExponent
}

// String returns the standard's scientific form, which is how the service stores
// a decimal. It keeps trailing zeros: 1.50 stays 1.50.
func (d decimal) String() string {
	digits := cmp.Or(d.digits, "0")
	whole := len(digits) + d.exponent // how many digits stand before the point
	switch {
	case d.special != "":
		return d.sign + d.special
	case d.exponent > 0 || whole < -5:
		return fmt.Sprintf("%s%sE%+d", d.sign, withPoint(digits, 1), whole-1)
	case whole > 0:
		return d.sign + withPoint(digits, whole)
	}
	return d.sign + "0." + strings.Repeat("0", -whole) + digits
}

func withPoint(digits string, at int) string {
	return strings.TrimSuffix(digits[:at]+"."+digits[at:], ".")
}

// appendKey appends the key of the nearest double. If d is not exactly that
// double, the key goes on to say on which side d lies, and then gives its digits.
func (d decimal) appendKey(key []byte) []byte {
	nearest, _ := strconv.ParseFloat(d.String(), 64) // an overflow gives an infinity, which serves
	side := 0
	if math.IsInf(nearest, 0) && d.special == "" {
		side = -cmp.Compare(nearest, 0)
	} else if d.special == "" {
		exact, _ := new(big.Rat).SetString(d.String())
		side = exact.Cmp(new(big.Rat).SetFloat64(nearest))
	}
	if key = appendNumber(key, nearest, side); side == 0 {
		return key
	}
	magnitude := string(appendInt(nil, int64(len(d.digits)+d.exponent))) + d.digits + strings.Repeat("0", maxDecimalDigits-len(d.digits))
	if d.sign == "-" {
		magnitude = Invert(magnitude)
	}
	return append(key, magnitude...)
}
