package secrets

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"strings"

	"golang.org/x/crypto/ssh"
)

// HostKey returns a node's SSH host key: the text of its private file, and its line for known_hosts, less the name.
func (s *Secrets) HostKey(node string) (private, public string) {
	if private, kept := s.HostKeys[node]; kept {
		key, _ := parseHostKey([]byte(private)) // Read and SetHostKey have checked it
		return private, keyLine(key)
	}
	seed := hmac.New(sha256.New, []byte(s.Seed))
	seed.Write([]byte("ssh host key of " + node))
	key := ed25519.NewKeyFromSeed(seed.Sum(nil))
	signer, _ := ssh.NewSignerFromKey(key) // it takes any Ed25519 key
	return encodeHostKey(key, signer.PublicKey()), keyLine(signer.PublicKey())
}

// SetHostKey keeps the private Ed25519 key that a node already has.
func (s *Secrets) SetHostKey(node string, private []byte) error {
	if _, err := parseHostKey(private); err != nil {
		return err
	}
	if s.HostKeys == nil {
		s.HostKeys = map[string]string{}
	}
	s.HostKeys[node] = string(private)
	return nil
}

func parseHostKey(private []byte) (ssh.PublicKey, error) {
	signer, err := ssh.ParsePrivateKey(private)
	if err != nil || signer.PublicKey().Type() != ssh.KeyAlgoED25519 {
		return nil, errors.New("a host key must be a private Ed25519 key with no passphrase")
	}
	return signer.PublicKey(), nil
}

func keyLine(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

// encodeHostKey follows OpenSSH's PROTOCOL.key. ssh.MarshalPrivateKey puts random check numbers in, so that a
// node's config would differ each time.
func encodeHostKey(key ed25519.PrivateKey, public ssh.PublicKey) string {
	inner := ssh.Marshal(struct {
		Check, CheckAgain uint32
		Type              string
		Public, Private   []byte
		Comment           string
	}{Type: public.Type(), Public: key[ed25519.SeedSize:], Private: key})
	for pad := byte(1); len(inner)%8 != 0; pad++ {
		inner = append(inner, pad)
	}
	outer := ssh.Marshal(struct {
		Cipher, KDF, KDFOptions string
		Count                   uint32
		Public, Private         []byte
	}{"none", "none", "", 1, public.Marshal(), inner})
	block := pem.Block{Type: "OPENSSH PRIVATE KEY", Bytes: append([]byte("openssh-key-v1\x00"), outer...)}
	return string(pem.EncodeToMemory(&block))
}
