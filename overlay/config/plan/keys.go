package plan

import (
	"slices"

	"golang.org/x/crypto/ssh"
)

// KeyID names a public key or a key URL as Plan.RevokedKeys does: a key by its fingerprint, so that
// its options and comment do not matter.
func KeyID(keyOrURL string) string {
	if key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(keyOrURL)); err == nil {
		return ssh.FingerprintSHA256(key)
	}
	return keyOrURL
}

// Revoke takes the revoked keys and key URLs from a user. It leaves the user's copies as they are.
func (u *User) Revoke(revoked []string) {
	if len(revoked) > 0 {
		isRevoked := func(key string) bool { return slices.Contains(revoked, KeyID(key)) }
		u.Keys = slices.DeleteFunc(slices.Clone(u.Keys), isRevoked)
		u.KeyURLs = slices.DeleteFunc(slices.Clone(u.KeyURLs), isRevoked)
	}
}
