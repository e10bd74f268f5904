package file

import (
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	"filippo.io/age"
	"golang.org/x/text/encoding/unicode"

	"kiln/cluster/secrets"
)

func newKeyring(t *testing.T) *secrets.Keyring {
	name := t.TempDir() + "/key"
	write(t, name, must(age.GenerateX25519Identity()).String())
	return must(secrets.LoadKeyring(name, nil))
}

func ensure(keys *secrets.Keyring) (*secrets.Secrets, error) {
	s, _, err := must(Load(Default)).EnsureSecrets(keys)
	return s, err
}

func TestSecretsAreMadeOnceWhateverTheFilesStyle(t *testing.T) {
	const lone = "name: a\nnodes: [{name: s1, role: server}] # mine"
	keys := newKeyring(t)
	for _, text := range []string{
		lone, home, strings.ReplaceAll(home, "\n", "\r\n"), "Secrets:\n" + lone, lone + "\n---\n", "---\n" + lone + "\n...\n",
		`{"name": "a", "nodes": [{"name": "s1", "role": "server"}]}`,
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(lone)),
	} {
		enter(t, text)
		if _, err := must(Load(Default)).OpenSecrets(keys); !errors.Is(err, ErrNoSecrets) {
			t.Fatalf("at first: %v", err)
		}
		var group sync.WaitGroup
		var made [4]*secrets.Secrets
		for i := range made {
			group.Go(func() { made[i] = must(ensure(keys)) })
		}
		group.Wait()
		for _, s := range made {
			if s.Token != must(must(Load(Default)).OpenSecrets(keys)).Token {
				t.Fatal("commands that ran side by side have different tokens")
			}
		}
		now := string(must(os.ReadFile(Default)))
		if strings.Contains(text, "# mine") && !strings.Contains(now, "# mine") ||
			strings.HasPrefix(text, "name: home") && !strings.HasPrefix(now, text) {
			t.Errorf("%q has become %q", text, now)
		}
		if err := os.Remove("cluster.secrets.age"); err != nil {
			t.Fatal(err)
		}
		if _, err := ensure(keys); err == nil || !strings.Contains(err.Error(), "is gone") {
			t.Errorf("%q: lost secrets give %v", now, err)
		}
		if files := must(os.ReadDir(".")); len(files) != 3 {
			t.Errorf("the folder holds %v", files)
		}
	}
}

func TestTheSecretsFollowTheOwners(t *testing.T) {
	first, second := newKeyring(t), newKeyring(t)
	enter(t, home+"owners: "+second.Own())
	if _, err := ensure(first); err == nil || must(Load(Default)).Secrets != "" {
		t.Fatalf("secrets were made that their maker cannot open: %v", err)
	}
	write(t, Default, home)
	token := must(ensure(first)).Token
	write(t, Default, home+"owners: ["+first.Own()+", "+second.Own()+"]")
	if _, err := ensure(second); !errors.Is(err, secrets.ErrLocked) {
		t.Errorf("a new owner lets itself in: %v", err)
	}
	must(ensure(first))
	write(t, Default, home+"owners: "+second.Own())
	if must(ensure(second)).Token != token {
		t.Error("the token has changed")
	}
	if _, err := ensure(first); !errors.Is(err, secrets.ErrLocked) {
		t.Errorf("a former owner gets %v", err)
	}
}
