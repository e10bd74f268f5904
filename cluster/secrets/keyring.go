package secrets

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"golang.org/x/crypto/ssh"

	"kiln/internal/yamldoc"
)

// Keyring holds the user's private keys. Those with a passphrase are unlocked when a file needs them.
type Keyring struct {
	identities []age.Identity
	// public holds the public half of each.
	public []string
	// where says, for errors, where the keys were looked for.
	where string
}

// Passphrase asks for that of a key file.
type Passphrase func(file string) ([]byte, error)

// LoadKeyring reads a private key of SSH or a key file of age. With no file named, it takes the Ed25519 and RSA
// keys in ~/.ssh. With a nil ask, a key that has a passphrase opens nothing.
func LoadKeyring(file string, ask Passphrase) (*Keyring, error) {
	if file != "" {
		k := &Keyring{where: "in " + file}
		return k, k.add(file, ask)
	}
	k := &Keyring{where: "in ~/.ssh"}
	for _, home := range homes() {
		names := []string{"id_ed25519", "id_rsa"}
		entries, _ := os.ReadDir(filepath.Join(home, ".ssh")) // it need not exist
		for _, entry := range entries {
			if name, isPair := strings.CutSuffix(entry.Name(), ".pub"); isPair && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		for _, name := range names {
			_ = k.add(filepath.Join(home, ".ssh", name), ask) // keys of other kinds are for other uses
		}
	}
	return k, nil
}

// homes starts with that of the user who has run sudo, as kiln flash needs.
func homes() (found []string) {
	if caller, err := user.Lookup(os.Getenv("SUDO_USER")); err == nil && os.Geteuid() == 0 {
		found = append(found, caller.HomeDir)
	}
	if home, err := os.UserHomeDir(); err == nil {
		found = append(found, home)
	}
	return found
}

func (k *Keyring) add(file string, ask Passphrase) error {
	data, err := yamldoc.ReadFile(file)
	if err == nil {
		data, err = yamldoc.Text(data)
	}
	if err != nil {
		return err
	}
	if identities, err := age.ParseIdentities(bytes.NewReader(data)); err == nil {
		for _, identity := range identities {
			if identity, ok := identity.(*age.X25519Identity); ok {
				k.identities, k.public = append(k.identities, identity), append(k.public, identity.Recipient().String())
			}
		}
		return nil
	}
	var identity age.Identity
	var public ssh.PublicKey
	signer, err := ssh.ParsePrivateKey(data)
	if locked, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok && locked.PublicKey != nil {
		public = locked.PublicKey
		identity, err = agessh.NewEncryptedSSHIdentity(public, data, func() ([]byte, error) { return ask(file) })
		identity = lockedKey{identity, file, ask != nil}
	} else if err == nil {
		public = signer.PublicKey()
		identity, err = agessh.ParseIdentity(data)
	}
	if err != nil {
		return fmt.Errorf("%s is not a private key of age, nor an Ed25519 or RSA one in OpenSSH's format", file)
	}
	k.identities, k.public = append(k.identities, identity), append(k.public, keyLine(public))
	return nil
}

// lockedKey tells a wrong passphrase from a damaged file.
type lockedKey struct {
	age.Identity
	file   string
	mayAsk bool
}

type keyError struct{ error }

func (l lockedKey) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	if !l.mayAsk {
		return nil, age.ErrIncorrectIdentity
	}
	key, err := l.Identity.Unwrap(stanzas)
	if err != nil && !errors.Is(err, age.ErrIncorrectIdentity) {
		return nil, keyError{fmt.Errorf("needs the key %s: %w", l.file, err)}
	}
	return key, err
}

// Identities returns the keys as age takes them.
func (k *Keyring) Identities() []age.Identity { return k.identities }

// Decrypt opens what age has encrypted. If that is for other keys, the error is ErrLocked and gives the remedy.
func (k *Keyring) Decrypt(encrypted io.Reader) (io.Reader, error) {
	// A key that fits nothing makes age read the header even where there is no other.
	stranger, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, err
	}
	plain, err := age.Decrypt(encrypted, append(slices.Clone(k.identities), stranger)...)
	if _, locked := errors.AsType[*age.NoIdentityMatchError](err); locked {
		return nil, fmt.Errorf("%w %s; name an owner's private key with --identity", ErrLocked, k.where)
	}
	return plain, err
}

// Own returns the public half of the first key, or "" if there is none.
func (k *Keyring) Own() string { return append(slices.Clone(k.public), "")[0] }

// Holds reports whether it has the private half of a public key.
func (k *Keyring) Holds(owner string) bool {
	_, key, err := parseOwner(owner)
	return err == nil && slices.Contains(k.public, key)
}

// Owner checks a public key that files can be encrypted to, and returns it without its comment.
func Owner(text string) (string, error) {
	_, key, err := parseOwner(text)
	return key, err
}

// IsSSH reports whether an owner's key is one that also logs in.
func IsSSH(owner string) bool { return !strings.HasPrefix(owner, "age1") }

func parseOwner(text string) (age.Recipient, string, error) {
	if recipient, err := age.ParseX25519Recipient(strings.TrimSpace(text)); err == nil {
		return recipient, recipient.String(), nil
	}
	// A key with options is refused, since dropping them would let it do more than was meant.
	if key, _, options, rest, err := ssh.ParseAuthorizedKey([]byte(text)); err == nil && len(options)+len(rest) == 0 {
		if recipient, err := agessh.ParseRecipient(keyLine(key)); err == nil {
			return recipient, keyLine(key), nil
		}
	}
	return nil, "", errors.New("an owner is one public key that starts with ssh-ed25519, ssh-rsa or age1; " +
		"keys of other kinds, and github:NAME, go under ssh_authorized_keys in a config")
}
