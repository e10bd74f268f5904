package file

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
	"github.com/moby/sys/atomicwriter"
	"go.yaml.in/yaml/v3"

	"kiln/cluster/secrets"
	"kiln/internal/diag"
	"kiln/internal/yamldoc"
)

// ErrNoSecrets says that a cluster has never had secrets. Those that were made and are gone give another error.
var ErrNoSecrets = errors.New("has no secrets yet; kiln seed, flash and run make them for a new cluster")

// SecretsPath returns where the secrets are, or are to be.
func (c *Cluster) SecretsPath() string { return c.beside(c.secretsName()) }

func (c *Cluster) secretsName() string {
	base := filepath.Base(c.Path)
	return cmp.Or(c.Secrets, strings.TrimSuffix(base, filepath.Ext(base))+".secrets.age")
}

// OpenSecrets decrypts the cluster's secrets, and writes nothing. Their owners are those that the cluster file
// names, if it names any.
func (c *Cluster) OpenSecrets(keys *secrets.Keyring) (*secrets.Secrets, error) {
	s, err := c.readSecrets(keys)
	if err == nil && len(c.Owners) > 0 {
		s.Owners = c.owners()
	}
	return s, err
}

func (c *Cluster) readSecrets(keys *secrets.Keyring) (*secrets.Secrets, error) {
	s, err := secrets.Read(c.SecretsPath(), keys)
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return s, err
	case c.Secrets == "":
		return nil, fmt.Errorf("%s %w", c.Path, ErrNoSecrets)
	}
	return nil, diag.Errorf(c.places.At("secrets"), "%s is gone, and the nodes know no other tokens and host keys; "+
		"bring it back from git or a copy. Only to start a new cluster or to adopt one, remove this line", c.SecretsPath())
}

func (c *Cluster) owners() (keys []string) {
	for _, owner := range c.Owners {
		key, _ := secrets.Owner(owner) // check has passed it
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// NewSecrets makes secrets, which SaveSecrets keeps. If the file names no owner, that is the user.
func (c *Cluster) NewSecrets(keys *secrets.Keyring) (*secrets.Secrets, error) {
	switch {
	case len(c.Owners) > 0:
		return secrets.New(c.owners()), nil
	case keys.Own() != "":
		return secrets.New([]string{keys.Own()}), nil
	}
	return nil, fmt.Errorf("you have no key to encrypt the secrets of %s to; "+
		"make one with `ssh-keygen -t ed25519`, or name one with --identity", c.Path)
}

// StandIns are secrets for a config that is only to be checked or shown with its secrets masked.
func (c *Cluster) StandIns() *secrets.Secrets { return secrets.New(c.owners()) }

// EnsureSecrets is OpenSecrets for a command that sets nodes up. It makes the secrets of a cluster that has never
// had any, and encrypts them anew if the owners have changed. It reports whether it has written them.
func (c *Cluster) EnsureSecrets(keys *secrets.Keyring) (s *secrets.Secrets, written bool, err error) {
	if c.Secrets == "" {
		// Seeds are often made side by side, and all must get the same secrets.
		lock := flock.New(c.SecretsPath() + ".lock")
		if err := lock.Lock(); err != nil {
			return nil, false, err
		}
		defer os.Remove(lock.Path())
		defer lock.Close()
	}
	if s, err = c.readSecrets(keys); errors.Is(err, ErrNoSecrets) {
		s, err = c.NewSecrets(keys)
		written = true
	}
	if err != nil {
		return nil, false, err
	}
	if len(c.Owners) > 0 && !slices.Equal(s.Owners, c.owners()) {
		s.Owners, written = c.owners(), true
	}
	if written {
		return s, true, c.SaveSecrets(s, keys)
	}
	return s, false, c.nameSecrets()
}

// SaveSecrets replaces the cluster's secrets.
func (c *Cluster) SaveSecrets(s *secrets.Secrets, keys *secrets.Keyring) error {
	if err := s.Write(followed(c.SecretsPath()), keys); err != nil {
		return err
	}
	return c.nameSecrets()
}

func followed(path string) string {
	target, _ := filepath.EvalSymlinks(path) // it need not exist
	return cmp.Or(target, path)
}

// nameSecrets adds the key secrets to the cluster file. That tells secrets that are lost from those never made.
func (c *Cluster) nameSecrets() error {
	if c.Secrets != "" {
		return nil
	}
	data, err := yamldoc.ReadFile(c.Path)
	if err != nil {
		return err
	}
	if now, err := parse(c.Path, data); err != nil || now.Secrets != "" {
		return err
	}
	line, _ := yaml.Marshal(map[string]string{"secrets": c.secretsName()}) // strings never fail
	if line = append([]byte("\n"), line...); bytes.Contains(data, []byte("\r\n")) {
		line = bytes.ReplaceAll(line, []byte("\n"), []byte("\r\n"))
	}
	if longer, fault := parse(c.Path, slices.Concat(data, line)); fault == nil && longer.Secrets != "" {
		// This keeps the file's owner, also under sudo.
		err = appendTo(c.Path, line)
	} else if data, err = withKey(data, "secrets", c.secretsName()); err == nil {
		err = atomicwriter.WriteFile(followed(c.Path), data, 0o644)
	}
	if err != nil {
		return fmt.Errorf("cannot add `secrets: %s` to %s, so add it yourself: %w", c.secretsName(), c.Path, err)
	}
	c.Secrets = c.secretsName()
	return nil
}

func appendTo(path string, text []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(text)
	return errors.Join(err, f.Sync(), f.Close())
}

// withKey writes a file anew whose style or encoding allows no line at its end. Comments stay.
func withKey(data []byte, key, value string) ([]byte, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil || document.Content[0].Kind != yaml.MappingNode {
		return nil, cmp.Or(err, errors.New("its first document is empty"))
	}
	root := document.Content[0]
	for i := 0; i < len(root.Content); i += 2 {
		if yamldoc.Fold(root.Content[i].Value) == key {
			root.Content = slices.Delete(root.Content, i, i+2)
		}
	}
	for _, text := range []string{key, value} {
		root.Content = append(root.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: text, Style: yaml.DoubleQuotedStyle})
	}
	return yaml.Marshal(&document)
}
