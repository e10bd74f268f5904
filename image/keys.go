package image

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"

	"kiln/image/spec"
	"kiln/internal/update"
)

// loadKey reads the private key in file or, if that is empty, the spec's.
func loadKey(file string, s *spec.Spec) (ed25519.PrivateKey, error) {
	if file == "" {
		file = string(s.Signing.PrivateKey)
	}
	text, err := spec.ReadKeyFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot sign: %s: %w; put the private key there, or name it with --key", file, fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	key, err := update.ParsePrivateKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return key, nil
}

// initKeys makes the key files that dir lacks, and returns the files that it wrote.
func initKeys(dir string) (written []string, _ error) {
	privateFile, publicFile := filepath.Join(dir, spec.DefaultKey), filepath.Join(dir, "kiln.pub")
	if _, err := os.Lstat(publicFile); err == nil {
		return nil, nil // its private half may be kept elsewhere
	}
	key, err := loadKey(privateFile, nil)
	isNew := errors.Is(err, fs.ErrNotExist)
	if isNew {
		_, key, err = ed25519.GenerateKey(nil)
	}
	if err != nil {
		return nil, err
	}
	private, public, err := update.EncodeKey(key)
	if err == nil && isNew {
		written, err = append(written, privateFile), atomicwriter.WriteFile(privateFile, private, 0o600)
	}
	if err != nil {
		return nil, err
	}
	return append(written, publicFile), atomicwriter.WriteFile(publicFile, public, 0o644)
}
