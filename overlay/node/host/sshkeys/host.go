//go:build linux

package sshkeys

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"os"

	"golang.org/x/crypto/ssh"

	"kiln/internal/layout"
	"kiln/internal/store"
)

// HostKeyDir is where the links in /etc/ssh lead.
const HostKeyDir = layout.StateDir + "/ssh"

// MakeHostKeys makes those that the machine below root lacks.
func MakeHostKeys(root string) error {
	return errors.Join(
		makeHostKey(root, "ed25519", func() (crypto.Signer, error) {
			_, key, err := ed25519.GenerateKey(rand.Reader)
			return key, err
		}),
		makeHostKey(root, "ecdsa", func() (crypto.Signer, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }),
	)
}

func makeHostKey(root, kind string, generate func() (crypto.Signer, error)) error {
	path := root + HostKeyDir + "/ssh_host_" + kind + "_key"
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	key, err := generate()
	if err != nil {
		return err
	}
	private, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return err
	}
	public, err := ssh.NewPublicKey(key.Public())
	if err != nil {
		return err
	}
	// The private key comes last: it is the sign that the pair is whole.
	if err := store.Write(path+".pub", ssh.MarshalAuthorizedKey(public), 0o644); err != nil {
		return err
	}
	return store.Write(path, pem.EncodeToMemory(private), 0o600)
}
