package backup

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"golang.org/x/crypto/ssh"
)

// ParseRecipient reads a public key. Its error quotes nothing, as a private key may stand there by mistake.
func ParseRecipient(key string) (age.Recipient, error) {
	if recipient, err := agessh.ParseRecipient(key); err == nil {
		return recipient, nil
	}
	if recipient, err := age.ParseX25519Recipient(key); err == nil {
		return recipient, nil
	}
	if recipient, err := age.ParseHybridRecipient(key); err == nil {
		return recipient, nil
	}
	return nil, errors.New("is not a public key that can encrypt; give one that starts with age1, ssh-ed25519 or ssh-rsa")
}

// Owners returns the keys of an authorized_keys file that can encrypt. It leaves out those with
// options, whose holders may not be meant to have the whole cluster.
func Owners(authorizedKeys string) (keys []string) {
	for line := range strings.Lines(authorizedKeys) {
		_, _, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
		if _, unfit := ParseRecipient(line); err == nil && len(options) == 0 && unfit == nil {
			keys = append(keys, strings.TrimSpace(line))
		}
	}
	return keys
}

// ReadIdentities reads a file of age's, or a private SSH key with no passphrase.
func ReadIdentities(path string) ([]age.Identity, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	if key, err := agessh.ParseIdentity(text); err == nil {
		return []age.Identity{key}, nil
	}
	keys, err := age.ParseIdentities(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("%s is not an age identity, nor a private Ed25519 or RSA key with no passphrase", path)
	}
	return keys, nil
}
