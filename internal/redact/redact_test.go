package redact_test

import (
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/firestorex/firestorex/internal/redact"
)

func TestPersonal(t *testing.T) {
	t.Parallel()
	for want, names := range map[string][]string{
		redact.Email: {
			"ada@example.com", "user:Ada.L+x@mail.example.org:cart", "ada@example,com", "ada%40example.com",
			"ada@example", "ada@163.com", "ada@37signals.com", "zoë@exämple.de",
		},
		redact.Phone: {
			"+12025550143", "+1 (202) 555-0143", "tel:+44 20 7946 0958", "sms+12025550143", "202-555-0143", "(202) 555-0143",
			"202.555.0143", "1-202-555-0143", "user_202-555-0143", "020 7946 0958", "06 12 34 56 78", "090-1234-5678",
			"+12025550143_+12025550144", "07700 900123", "202/555/0143", "030/12345678", "202-555-0143/1",
		},
		"": {
			"", "users", "@type", "react@18.2.0", "icon@2x.png", "1735689600", "1735689600123", "2027-01-02", "2027-01-02-1030",
			"2027-01-02T10:30:00+01:00", "2027-01-02 10:30:00", "192.168.100.200", "order-0001-0002", "978-3-16-148410-0", "+", "(",
			"2027/01/02 10", "01/02/2027 10",
		},
	} {
		for _, name := range names {
			if got := redact.Personal(name); got != want {
				t.Errorf("Personal(%q) = %q, want %q", name, got, want)
			}
		}
	}
	for range 100_000 {
		if id := uuid.NewString(); redact.Personal(id) != "" {
			t.Fatalf("the UUID %s is taken for personal data", id)
		}
	}
}

func TestName(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"orders":                        "orders",
		"logs_20270102":                 "logs_20270102",
		"ada@example.com":               "<e-mail address>",
		"2025550143":                    "<number>",
		"a" + strings.Repeat("é", 1000): "a" + strings.Repeat("é", 49) + "?…",
	} {
		if got := redact.Name(name); got != want {
			t.Errorf("Name(%.20q) = %q, want %q", name, got, want)
		}
	}
}
