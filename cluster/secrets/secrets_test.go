package secrets

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"filippo.io/age"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func keygen(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command("ssh-keygen", append([]string{"-q"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("ssh-keygen: %v: %s", err, out)
	}
	return strings.TrimSpace(string(out))
}

func write(t *testing.T, name, text string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// enterHome moves to a new home folder with one key, and writes secrets for it to s.age.
func enterHome(t *testing.T) (*Secrets, *Keyring) {
	t.Chdir(t.TempDir())
	t.Setenv("HOME", must(os.Getwd()))
	t.Setenv("SUDO_USER", "")
	if err := os.Mkdir(".ssh", 0o700); err != nil {
		t.Fatal(err)
	}
	keygen(t, "-t", "ecdsa", "-N", "", "-f", ".ssh/another")
	keygen(t, "-t", "ed25519", "-N", "", "-f", ".ssh/work")
	keys := must(LoadKeyring("", nil))
	s := New([]string{keys.Own()})
	if err := s.Write("s.age", keys); err != nil {
		t.Fatal(err)
	}
	return s, keys
}

func TestEachOwnerOpensTheSecrets(t *testing.T) {
	s, own := enterHome(t)
	keygen(t, "-t", "rsa", "-b", "2048", "-N", "", "-f", "rsa")
	keygen(t, "-t", "ed25519", "-a", "1", "-N", "open sesame", "-f", "locked")
	ageKey := must(age.GenerateX25519Identity())
	write(t, "age", "\ufeff# made on Windows\r\n"+ageKey.String()+"\r\n")
	typed := "open sesame"
	ask := func(string) ([]byte, error) { return []byte(typed), nil }
	for _, name := range []string{"rsa", "locked", "age"} {
		if _, err := Read("s.age", must(LoadKeyring(name, ask))); !errors.Is(err, ErrLocked) {
			t.Errorf("%s, which is no owner's, gives %v", name, err)
		}
	}
	s.Owners = append(s.Owners, string(must(os.ReadFile("rsa.pub"))), string(must(os.ReadFile("locked.pub"))),
		ageKey.Recipient().String())
	if err := s.Write("s.age", own); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"", "rsa", "locked", "age"} {
		if got, err := Read("s.age", must(LoadKeyring(name, ask))); err != nil || !reflect.DeepEqual(got, s) {
			t.Errorf("the key %q reads other secrets, or %v", name, err)
		}
	}
	if _, err := Read("s.age", must(LoadKeyring("locked", nil))); !errors.Is(err, ErrLocked) {
		t.Errorf("with nobody to ask: %v", err)
	}
	typed = "open barley"
	_, err := Read("s.age", must(LoadKeyring("locked", ask)))
	if err == nil || !strings.Contains(err.Error(), "needs the key locked") {
		t.Errorf("a wrong passphrase gives %v", err)
	}
}

func TestDamageIsAnErrorAndAWindowsCheckoutIsNot(t *testing.T) {
	s, keys := enterHome(t)
	text := string(must(os.ReadFile("s.age")))
	if strings.Contains(text, s.Token) {
		t.Fatal("the token is in the clear")
	}
	lines := strings.SplitAfter(text, "\n")
	lines[len(lines)-4] = strings.ToLower(lines[len(lines)-4])
	for name, damaged := range map[string]string{
		"empty": "", "cut": text[:len(text)-60], "changed": strings.Join(lines, ""),
		"merged": "<<<<<<< HEAD\n" + text + "=======\n" + text + ">>>>>>> theirs\n",
	} {
		write(t, name, damaged)
		if _, err := Read(name, keys); err == nil || !strings.Contains(err.Error(), "is damaged") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := Read("empty", &Keyring{}); err == nil || errors.Is(err, ErrLocked) {
		t.Errorf("with no key, an empty file gives %v", err)
	}
	write(t, "crlf", "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
	if _, err := Read("crlf", keys); err != nil {
		t.Error(err)
	}
	s.Format++
	if err := s.Write("newer", keys); err != nil {
		t.Fatal(err)
	}
	if _, err := Read("newer", keys); err == nil || !strings.Contains(err.Error(), "newer kiln") {
		t.Errorf("a later format gives %v", err)
	}
}

func TestWriteDoesNotLockItsUserOut(t *testing.T) {
	s, keys := enterHome(t)
	before := must(os.ReadFile("s.age"))
	s.Owners = []string{must(age.GenerateX25519Identity()).Recipient().String()}
	if err := s.Write("s.age", keys); err == nil || !bytes.Equal(before, must(os.ReadFile("s.age"))) {
		t.Errorf("the file has changed, or the error is %v", err)
	}
}

func TestOpenSSHReadsTheHostKeys(t *testing.T) {
	s, _ := enterHome(t)
	private, public := s.HostKey("s1")
	write(t, "host", private)
	if got := keygen(t, "-y", "-f", "host"); got != public {
		t.Errorf("ssh-keygen finds %s, want %s", got, public)
	}
	again, _ := s.HostKey("s1")
	ofAnother, _ := s.HostKey("s2")
	elsewhere, _ := New(nil).HostKey("s1")
	if again != private || ofAnother == private || elsewhere == private {
		t.Error("a key must follow from the seed and the name, and from nothing else")
	}
	if s.SetHostKey("s1", must(os.ReadFile(".ssh/another"))) == nil {
		t.Error("an ECDSA key is taken")
	}
	if err := s.SetHostKey("s1", must(os.ReadFile(".ssh/work"))); err != nil {
		t.Fatal(err)
	}
	if _, public := s.HostKey("s1"); public != s.Owners[0] {
		t.Errorf("the node's own key is not kept: %s", public)
	}
}

// Nodes have these keys, so a later release must make the same.
func TestHostKeysStayAsTheyAre(t *testing.T) {
	const want = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPYfiz6aBNO9g9SOY9UTnEydl/vbewtponpKY6/XroEF"
	if _, got := (&Secrets{Seed: "seed"}).HostKey("s1"); got != want {
		t.Errorf("got %s", got)
	}
}
