package meta

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/shardd/shardd/api"
)

// The built-in users, who need no grants.
const (
	// NodeUser is the name in every node's certificate.
	NodeUser = "node"
	// RootUser is an admin whose right cannot be revoked.
	RootUser = "root"
)

// maxUserLength is X.509's limit for a common name, in characters.
const maxUserLength = 64

// BuiltIn reports whether a user has every right without a grant.
func BuiltIn(user string) bool { return user == NodeUser || user == RootUser }

// CheckUser refuses what cannot be a user's name.
func CheckUser(user string) error {
	unprintable := func(r rune) bool { return !unicode.IsPrint(r) }
	if user == "" || !utf8.ValidString(user) || utf8.RuneCountInString(user) > maxUserLength || strings.ContainsFunc(user, unprintable) {
		return fmt.Errorf("%.80q is not a user's name, which is 1 to %d printable characters", user, maxUserLength)
	}
	return nil
}

// CheckGrant refuses a grant that can be neither given nor revoked.
func CheckGrant(grant *api.Grant) error {
	switch right, prefix := grant.GetRight(), grant.GetPrefix(); {
	case BuiltIn(grant.GetUser()):
		return fmt.Errorf("the user %s is built in, and always has every right", grant.User)
	case right < api.Right_READ || right > api.Right_ADMIN:
		return fmt.Errorf("there is no right %d; the rights are read, write and admin", right)
	case right == api.Right_ADMIN && len(prefix) > 0:
		return fmt.Errorf("admin is a right on the whole cluster, and takes no prefix; for the keys under %.100q, use write", prefix)
	case len(prefix) > MaxKeyBytes:
		return fmt.Errorf("the prefix has %d bytes, and no key has more than %d", len(prefix), MaxKeyBytes)
	}
	return CheckUser(grant.User)
}

// Fingerprint names a certificate's key: the SHA-256 of its SubjectPublicKeyInfo, in lowercase hex.
type Fingerprint string

const fingerprintLength = 64

// Check refuses what cannot be a fingerprint.
func (f Fingerprint) Check() error {
	if len(f) != fingerprintLength || strings.Trim(string(f), "0123456789abcdef") != "" {
		return fmt.Errorf("%.80q is not a certificate's fingerprint, which is %d lowercase hex digits", f, fingerprintLength)
	}
	return nil
}

// CheckCertificate refuses a description of a certificate that is not fit for the list of barred ones.
func CheckCertificate(certificate *api.Certificate) error {
	if err := Fingerprint(certificate.GetFingerprint()).Check(); err != nil || certificate.User == "" {
		return err
	}
	return CheckUser(certificate.User)
}

// RightName is a right as people write it.
func RightName(right api.Right) string { return strings.ToLower(right.String()) }
