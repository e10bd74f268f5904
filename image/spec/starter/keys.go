package starter

import (
	"crypto/ed25519"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"

	"kiln/image/spec"
	"kiln/internal/update"
)

// writeKeys makes the key files that dir lacks, and returns the files that it wrote.
func writeKeys(dir string) (written []string, _ error) {
	privateFile, publicFile := filepath.Join(dir, spec.DefaultKey), filepath.Join(dir, "kiln.pub")
	if _, err := os.Lstat(publicFile); err == nil {
		return nil, nil // its private half may be kept elsewhere
	}
	key, err := spec.Signing{}.Key(privateFile)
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
