package ids

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
)

// A derived ID begins with a hash, which decides its place in the collection.
// The format version comes after that, where it does not affect how IDs are spread.
const (
	version = '1'
	wordLen = 8 // characters drawn from each 64 bits of a hash

	scatterPrefixLen = wordLen + len("-1-")
	minSecret        = 32
)

// MaxKeyLen is the length in bytes of the longest key that [Scatter] accepts.
const MaxKeyLen = (MaxLen - scatterPrefixLen) * 3 / 4

var (
	errEmptyKey     = invalid("a key must not be empty")
	errNotScattered = invalid("the ID was not made by Scatter")
)

// Scatter returns the ID for key, which may be any 1 to [MaxKeyLen] bytes.
// Neighbouring keys get IDs that lie far apart, and no two keys share one. The
// ID is safe in a URL.
//
// Anyone who sees the ID can recover the key. Use [Keyed] if that matters.
func Scatter(key string) (string, error) {
	if key == "" {
		return "", errEmptyKey
	}
	if len(key) > MaxKeyLen {
		return "", invalid("a key must be at most %d bytes long, and this one has %d; Keyed takes any length", MaxKeyLen, len(key))
	}
	sum := sha256.Sum256([]byte(key))
	id := append(base62Words(sum[:8]), '-', version, '-')
	return string(base64.RawURLEncoding.AppendEncode(id, []byte(key))), nil
}

// Unscatter returns the key from which [Scatter] made id. It fails for any
// other string.
func Unscatter(id string) (string, error) {
	if len(id) <= scatterPrefixLen || len(id) > MaxLen || id[wordLen] != '-' || id[wordLen+2] != '-' {
		return "", errNotScattered
	}
	if v := id[wordLen+1]; v > version && v <= '9' {
		return "", invalid("the ID has format version %c, which is newer than this release can read", v)
	}
	key, err := base64.RawURLEncoding.DecodeString(id[scatterPrefixLen:])
	if err != nil {
		return "", errNotScattered
	}
	if again, _ := Scatter(string(key)); again != id {
		return "", errNotScattered
	}
	return string(key), nil
}

// Keyed returns an evenly spread ID from which key cannot be recovered, or even
// guessed and checked, without the secret. Use it for e-mail addresses, phone
// numbers and the like, because document names show up in logs and URLs.
//
// The secret is at least 32 random bytes. Another secret gives other IDs, so
// keep it for as long as the documents. Keys are compared byte by byte: normalise
// their case and Unicode form first.
func Keyed(secret []byte, key string) (string, error) {
	if len(secret) < minSecret {
		return "", invalid("a secret must be at least %d bytes long, and this one has %d", minSecret, len(secret))
	}
	if key == "" {
		return "", errEmptyKey
	}
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte("firestorex/ids:" + key))
	return string(append(base62Words(mac.Sum(nil)[:24]), '-', version)), nil
}

// base62Words writes each 8 bytes of hash as its 8 lowest digits in base 62, lowest first.
func base62Words(hash []byte) []byte {
	var text []byte
	for ; len(hash) > 0; hash = hash[8:] {
		word := binary.BigEndian.Uint64(hash)
		for range wordLen {
			text = append(text, alphabet[word%base])
			word /= base
		}
	}
	return text
}
