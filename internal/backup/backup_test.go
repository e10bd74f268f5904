package backup

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"io"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/crypto/ssh"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var sample = Description{
	Format: Format, Made: time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC), Node: "s1", Datastore: "sqlite", Token: "hunter2",
}

// write returns a backup of several of age's chunks, its database, and the file of the SSH key that opens it.
func write(t *testing.T) (sealed, database []byte, keyFile string) {
	public, private, _ := ed25519.GenerateKey(nil)
	keyFile = filepath.Join(t.TempDir(), "key")
	database = make([]byte, 150_000)
	_, _ = mathrand.NewChaCha8([32]byte{}).Read(database)
	files := []*io.SectionReader{
		io.NewSectionReader(bytes.NewReader(database), 0, int64(len(database))),
		io.NewSectionReader(strings.NewReader("log"), 0, 3),
	}
	to := must(ParseRecipient(string(ssh.MarshalAuthorizedKey(must(ssh.NewPublicKey(public))))))
	var out bytes.Buffer
	if err := errors.Join(
		os.WriteFile(keyFile, pem.EncodeToMemory(must(ssh.MarshalPrivateKey(private, ""))), 0o600),
		Write(&out, sample, files, []age.Recipient{to}),
	); err != nil {
		t.Fatal(err)
	}
	return out.Bytes(), database, keyFile
}

func TestABackupReadsBack(t *testing.T) {
	sealed, database, keyFile := write(t)
	got := map[string]string{}
	d, err := Read(bytes.NewReader(sealed), must(ReadIdentities(keyFile)), func(name string, _ int64, r io.Reader) error {
		got[name] = string(must(io.ReadAll(r)))
		return nil
	})
	if err != nil || !reflect.DeepEqual(d, sample) || got[SQLiteFile] != string(database) || got[SQLiteLog] != "log" {
		t.Errorf("got %v, %v and %d files", d, err, len(got))
	}
	if _, err := Read(bytes.NewReader(sealed), nil, nil); !errors.Is(err, ErrEncrypted) {
		t.Errorf("with no key: %v", err)
	}
	_, err = Read(bytes.NewReader(sealed), []age.Identity{must(age.GenerateX25519Identity())}, nil)
	if err == nil || !strings.Contains(err.Error(), "another key") {
		t.Errorf("with another key: %v", err)
	}
}

func TestAgeZstdAndTarOpenIt(t *testing.T) {
	sealed, database, keyFile := write(t)
	cmd := exec.Command("sh", "-c", `age -d -i "$0" | tar --zstd -xO state.db`, keyFile)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(sealed), os.Stderr
	if out, err := cmd.Output(); err != nil || !bytes.Equal(out, database) {
		t.Errorf("got %d bytes, %v; this needs age and zstd", len(out), err)
	}
}

func TestEveryCutAndFlipIsFound(t *testing.T) {
	sealed, _, keyFile := write(t)
	keys := must(ReadIdentities(keyFile))
	plain := must(io.ReadAll(must(Decrypt(bytes.NewReader(sealed), keys))))
	for kind, whole := range map[string][]byte{"encrypted": sealed, "decrypted": plain} {
		if _, err := Read(bytes.NewReader(whole), keys, nil); err != nil {
			t.Fatalf("%s: %v", kind, err)
		}
		random := mathrand.New(mathrand.NewPCG(1, 2))
		places := []int{0, 1, len(whole) - 1, len(whole) - 4, len(whole) - 5, len(whole) - 17}
		for range 100 {
			places = append(places, random.IntN(len(whole)))
		}
		for _, at := range places {
			flipped := bytes.Clone(whole)
			flipped[at] ^= 4
			for damage, data := range map[string][]byte{"cut": whole[:at], "flipped": flipped} {
				if _, err := Read(bytes.NewReader(data), keys, nil); err == nil {
					t.Errorf("%s and %s at %d of %d, it passes", kind, damage, at, len(whole))
				}
			}
		}
	}
}

func TestOtherArchivesAreRefused(t *testing.T) {
	sealed, _, keyFile := write(t)
	plain := must(Decrypt(bytes.NewReader(sealed), must(ReadIdentities(keyFile))))
	archive := must(io.ReadAll(must(zstd.NewReader(plain))))
	for edit, want := range map[[2]string]string{
		{`"format": 1`, `"format": 2`}: "has format 2",
		{`"sqlite"`, `"etcd"  `}:       "etcd.snapshot is missing",
		{`"sqlite"`, `"other" `}:       "backup.json is not valid",
	} {
		edited := must(zstd.NewWriter(nil)).EncodeAll(bytes.Replace(archive, []byte(edit[0]), []byte(edit[1]), 1), nil)
		if _, err := Read(bytes.NewReader(edited), nil, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %s: %v", edit[1], err)
		}
	}
}

func TestOwnersAreKeysWithFullAccess(t *testing.T) {
	line := func(key any) string { return string(ssh.MarshalAuthorizedKey(must(ssh.NewPublicKey(key)))) }
	owner, _, _ := ed25519.GenerateKey(nil)
	robot, _, _ := ed25519.GenerateKey(nil)
	unfit := &must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)).PublicKey
	got := Owners("# keys\n" + line(unfit) + `command="uptime" ` + line(robot) + line(owner))
	if len(got) != 1 || got[0]+"\n" != line(owner) {
		t.Errorf("got %q", got)
	}
}

func TestAFailedSaveLeavesTheEarlierFile(t *testing.T) {
	dir := t.TempDir()
	for _, outcome := range []error{nil, io.ErrUnexpectedEOF} {
		_, err := Save(dir, "x", func(file *os.File) (string, error) {
			must(file.WriteString(map[bool]string{true: "whole", false: "half"}[outcome == nil]))
			return "name", outcome
		})
		text := must(os.ReadFile(filepath.Join(dir, "name")))
		if !errors.Is(err, outcome) || string(text) != "whole" || len(must(os.ReadDir(dir))) != 1 {
			t.Errorf("got %v and %q", err, text)
		}
	}
}
