package update

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"slices"
)

// Faults of a signature.
var (
	ErrUnsigned   = errors.New("the update is not signed")
	errNoKey      = errors.New("the running image holds no public key")
	errForeignKey = errors.New("the update is not signed by a key that the running image holds")
)

// EncodeKey returns a key's two halves as PEM files.
func EncodeKey(key ed25519.PrivateKey) (private, public []byte, err error) {
	if private, err = x509.MarshalPKCS8PrivateKey(key); err != nil {
		return nil, nil, err
	}
	public, err = x509.MarshalPKIXPublicKey(key.Public())
	private = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})
	return private, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}), err
}

// ParsePrivateKey reads the PEM file of a private key.
func ParsePrivateKey(text []byte) (ed25519.PrivateKey, error) {
	if block, _ := pem.Decode(text); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, errors.New("this is not an Ed25519 private key in PEM form with no password; " +
		"make one with: openssl genpkey -algorithm ed25519")
}

// ParsePublicKeys reads a PEM file of public keys, and returns them as a manifest lists them.
func ParsePublicKeys(text []byte) (keys []string, _ error) {
	wrong := errors.New("this is not an Ed25519 public key in PEM form; get it with: openssl pkey -in kiln.key -pubout")
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		parsed, _ := x509.ParsePKIXPublicKey(block.Bytes)
		key, ok := parsed.(ed25519.PublicKey)
		if !ok {
			return nil, wrong
		}
		keys = append(keys, base64.StdEncoding.EncodeToString(key))
	}
	if len(keys) == 0 {
		return nil, wrong
	}
	return keys, nil
}

// PublicHalf returns a key's public half as a manifest lists it.
func PublicHalf(key ed25519.PrivateKey) string {
	return base64.StdEncoding.EncodeToString(key[ed25519.SeedSize:])
}

// IsSigned reports whether the update carries a signature, right or wrong.
func (u *Update) IsSigned() bool { return u.signature != nil }

// Verify returns nil if one of the keys has signed the update.
func (u *Update) Verify(keys []string) error {
	switch {
	case len(keys) == 0:
		return errNoKey
	case !u.IsSigned():
		return ErrUnsigned
	case !SignedBy(keys, u.text, u.signature):
		return errForeignKey
	}
	return nil
}

// SignedBy reports whether one of the keys, given as a manifest lists them, has signed a message.
func SignedBy(keys []string, message, signature []byte) bool {
	return slices.ContainsFunc(keys, func(text string) bool {
		key, err := base64.StdEncoding.DecodeString(text)
		return err == nil && len(key) == ed25519.PublicKeySize && ed25519.Verify(key, message, signature)
	})
}
