// Package secrets keeps a cluster's tokens and SSH host keys in one file, which age encrypts to its owners.
package secrets

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/moby/sys/atomicwriter"

	"kiln/internal/yamldoc"
)

// Format is that of the JSON inside the file.
const Format = 1

// Secrets are all that a cluster file must not hold.
type Secrets struct {
	Format int `json:"format"`
	// Owners are the public keys, of SSH or of age, that the file and the cluster's backups are encrypted to.
	Owners []string `json:"owners"`
	// Token lets a server join, and AgentToken only an agent. Without the latter, agents get Token.
	Token      string `json:"token"`
	AgentToken string `json:"agentToken,omitempty"`
	// Rotating says that the tokens are new, and that the cluster may still have earlier ones.
	Rotating bool `json:"rotating,omitempty"`
	// Seed makes each node's host key from its name, so adding a node does not change the file.
	Seed string `json:"seed"`
	// HostKeys are private Ed25519 keys that take the place of those, by the node's name. Use SetHostKey.
	HostKeys map[string]string `json:"hostKeys,omitempty"`
}

// New makes the secrets of a new cluster.
func New(owners []string) *Secrets {
	return &Secrets{Format: Format, Owners: owners, Token: NewToken(), AgentToken: NewToken(), Seed: NewToken()}
}

// NewToken returns 256 random bits as text.
func NewToken() string { return rand.Text() + rand.Text() }

// ErrLocked says that a file is for none of the keys at hand.
var ErrLocked = errors.New("is encrypted to none of your keys")

// Read decrypts a file.
func Read(path string, keys *Keyring) (*Secrets, error) {
	data, err := yamldoc.ReadFile(path)
	if err == nil {
		data, err = yamldoc.Text(data)
	}
	if err != nil {
		return nil, err
	}
	var s Secrets
	plain, err := keys.Decrypt(armor.NewReader(bytes.NewReader(data)))
	if _, unusable := errors.AsType[keyError](err); unusable || errors.Is(err, ErrLocked) {
		return nil, fmt.Errorf("%s %w", path, err)
	} else if err == nil {
		data, err = io.ReadAll(plain)
	}
	if err == nil {
		err = json.Unmarshal(data, &s)
	}
	if s.Format > Format {
		return nil, fmt.Errorf("%s has format %d and this kiln reads formats up to %d; use a newer kiln",
			path, s.Format, Format)
	}
	// The libraries' messages may quote what they have decrypted.
	if err != nil || s.check() != nil {
		return nil, fmt.Errorf("%s is damaged; bring it back from git or a copy, as the nodes know no other secrets", path)
	}
	return &s, nil
}

func (s *Secrets) check() error {
	if s.Token == "" || s.Seed == "" || len(s.Owners) == 0 {
		return errors.New("a cluster's secrets need a token, a seed and an owner")
	}
	for _, key := range s.HostKeys {
		if _, err := parseHostKey([]byte(key)); err != nil {
			return err
		}
	}
	return nil
}

// Write encrypts s to its owners and replaces the file. It refuses to write what keys could not read again.
func (s *Secrets) Write(path string, keys *Keyring) error {
	if !slices.ContainsFunc(s.Owners, keys.Holds) {
		return fmt.Errorf("you could not open %s, as none of its owners' keys is %s; "+
			"add your public key under owners, or name a private key with --identity", path, keys.where)
	}
	recipients := make([]age.Recipient, len(s.Owners))
	for i, owner := range s.Owners {
		var err error
		if recipients[i], _, err = parseOwner(owner); err != nil {
			return err
		}
	}
	if err := s.check(); err != nil {
		return err
	}
	var text bytes.Buffer
	armored := armor.NewWriter(&text)
	plain, err := age.Encrypt(armored, recipients...)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(plain).Encode(s), plain.Close(), armored.Close()); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, text.Bytes(), 0o644)
}
