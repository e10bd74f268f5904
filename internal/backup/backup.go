// Package backup is the file that holds a cluster's state: a tar archive, compressed with zstd and
// encrypted with age, so that those three programs open it too.
package backup

import (
	"archive/tar"
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
)

const (
	// Format is the version of the backups that Write makes.
	Format = 1
	// Extension ends the name of a backup.
	Extension = ".tar.zst.age"
	// TimeLayout is how its name gives the time, in UTC.
	TimeLayout = "20060102-150405"

	descriptionName = "backup.json"
	maxDescription  = 1 << 20
)

// The datastore's files. A backup holds the first two, or the third.
const (
	SQLiteFile   = "state.db"
	SQLiteLog    = "state.db-wal"
	EtcdSnapshot = "etcd.snapshot"
)

var filesOf = map[string][]string{"sqlite": {SQLiteFile, SQLiteLog}, "etcd": {EtcdSnapshot}}

// Description is the first file of a backup.
type Description struct {
	Format int       `json:"format"`
	Made   time.Time `json:"made"`
	Node   string    `json:"node"`
	// Cluster starts the hash of the cluster's authority.
	Cluster      string `json:"cluster"`
	Distribution string `json:"distribution"`
	Version      string `json:"version"`
	Datastore    string `json:"datastore"`
	// Settings are those that the datastore's content depends on.
	Settings map[string]string `json:"settings"`
	// Token opens the authorities and keys in the datastore.
	Token      string `json:"token"`
	AgentToken string `json:"agentToken"`
}

// String leaves out the secrets.
func (d Description) String() string {
	return fmt.Sprintf("the backup that %s made at %s (%s, %s %s)",
		d.Node, d.Made.UTC().Format("2006-01-02 15:04 MST"), d.Datastore, d.Distribution, d.Version)
}

// FileName returns a name for the backup. After one prefix, names sort by age.
func (d Description) FileName(prefix string) string {
	return prefix + "-" + d.Made.UTC().Format(TimeLayout) + Extension
}

// Write writes a backup of the datastore's files, which are given in the order of their constants.
func Write(w io.Writer, d Description, files []*io.SectionReader, to []age.Recipient) error {
	d.Format = Format
	text, err := json.MarshalIndent(d, "", "  ")
	if err != nil {
		return err
	}
	sealed, err := age.Encrypt(w, to...)
	if err != nil {
		return err
	}
	packed, err := zstd.NewWriter(sealed, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(packed)
	add := func(name string, size int64) error {
		return archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: d.Made})
	}
	if err := add(descriptionName, int64(len(text))); err != nil {
		return err
	}
	if _, err := archive.Write(text); err != nil {
		return err
	}
	for i, name := range filesOf[d.Datastore] {
		if err := add(name, files[i].Size()); err != nil {
			return err
		}
		if _, err := io.Copy(archive, files[i]); err != nil {
			return err
		}
	}
	for _, layer := range []io.Closer{archive, packed, sealed} {
		if err := layer.Close(); err != nil {
			return err
		}
	}
	return nil
}

// ErrEncrypted says that a backup needs a key, and that none was given.
var ErrEncrypted = errors.New("the backup is encrypted")

// Decrypt returns the compressed archive in a backup, which may have been decrypted already.
func Decrypt(r io.Reader, keys []age.Identity) (io.Reader, error) {
	const ageMagic, zstdMagic = "age-", "\x28\xb5\x2f\xfd"
	buffered := bufio.NewReader(r)
	switch magic, err := buffered.Peek(len(ageMagic)); {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case string(magic) == zstdMagic:
		return buffered, nil
	case string(magic) != ageMagic:
		return nil, errors.New("this is not a backup that kiln has made")
	case len(keys) == 0:
		return nil, ErrEncrypted
	}
	plain, err := age.Decrypt(buffered, keys...)
	if _, ok := errors.AsType[*age.NoIdentityMatchError](err); ok {
		return nil, errors.New("the backup is encrypted to another key, or its start is damaged")
	} else if err != nil {
		return nil, damaged(err)
	}
	return plain, nil
}

func damaged(cause error) error {
	return fmt.Errorf("the backup is damaged or cut short (%w); take another copy, or an earlier backup", cause)
}

// source tells the faults of a backup from those of what it is copied to.
type source struct{ io.Reader }

func (s source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(err)
	}
	return n, err
}

// Taker is given one of the datastore's files.
type Taker func(name string, size int64, content io.Reader) error

// Read reads a backup to its end, and hands each of the datastore's files to take, unless that is nil.
// What it has handed over is sound only if it returns no error.
func Read(r io.Reader, keys []age.Identity, take Taker) (Description, error) {
	var d Description
	plain, err := Decrypt(r, keys)
	if err != nil {
		return d, err
	}
	unpacked, err := zstd.NewReader(plain, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
	if err != nil {
		return d, err
	}
	defer unpacked.Close()
	archive := tar.NewReader(unpacked)
	if d, err = readDescription(archive); err != nil {
		return d, err
	}
	for _, name := range filesOf[d.Datastore] {
		size, err := next(archive, name)
		if err == nil && take != nil {
			err = take(name, size, source{archive})
		}
		if err != nil {
			return d, err
		}
	}
	// The checksums come last.
	_, err = io.Copy(io.Discard, source{unpacked})
	return d, err
}

func next(archive *tar.Reader, name string) (size int64, _ error) {
	header, err := archive.Next()
	if err != nil {
		return 0, damaged(err)
	}
	if header.Name != name || header.Typeflag != tar.TypeReg {
		return 0, damaged(fmt.Errorf("%s is missing", name))
	}
	return header.Size, nil
}

func readDescription(archive *tar.Reader) (d Description, _ error) {
	if _, err := next(archive, descriptionName); err != nil {
		return d, err
	}
	err := json.NewDecoder(io.LimitReader(archive, maxDescription)).Decode(&d)
	switch {
	case d.Format > Format:
		return d, fmt.Errorf("the backup has format %d, and this release reads formats up to %d; use a newer one",
			d.Format, Format)
	case err != nil || d.Format < 1 || filesOf[d.Datastore] == nil || d.Token == "":
		return d, damaged(errors.New(descriptionName + " is not valid"))
	}
	return d, nil
}

// PartSuffix ends the name of a backup that is still being written.
const PartSuffix = ".part"

// Place splits what a user has given as the output, which may be empty, into a folder and a name or "".
func Place(output string) (dir, name string) {
	if info, err := os.Stat(output); err == nil && info.IsDir() {
		return output, ""
	}
	dir, name = filepath.Split(output)
	return cmp.Or(dir, "."), name
}

// Save has write fill a new file in dir, and gives that the name which write returns once it is on the disk.
func Save(dir, prefix string, write func(*os.File) (name string, _ error)) (path string, _ error) {
	part, err := os.CreateTemp(dir, prefix+".*"+PartSuffix)
	if err != nil {
		return "", err
	}
	defer os.Remove(part.Name())
	defer part.Close()
	name, err := write(part)
	if err != nil {
		return "", err
	}
	path = filepath.Join(dir, name)
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file; name a new one", path)
	}
	// It is encrypted, and a user without privilege may fetch it. Some file systems have no modes.
	_ = part.Chmod(0o644)
	if err := errors.Join(part.Sync(), part.Close()); err != nil {
		return "", err
	}
	return path, os.Rename(part.Name(), path)
}
