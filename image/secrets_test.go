package image

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kiln/image/disk"
	"kiln/image/root/rootfs"
	"kiln/image/root/tree"
	"kiln/image/spec/starter"
)

func TestBuildRefusesBeforeItFetches(t *testing.T) {
	t.Setenv("KILN_CACHE", t.TempDir())
	// With an empty cache, this is where an offline build that has passed every check ends.
	const passes = "leave out --offline"
	const token = "hostname: a\nk3s: {config: {token: k7q2m9x4}}\n"
	for _, c := range []struct {
		spec, config string
		options      BuildOptions
		want         string
	}{
		{config: "hostname: a\n", want: passes},
		{config: token, want: "defaults.yaml:2: this bakes in a token"},
		{config: token, spec: "private: true", want: passes},
		{config: "k3os: {password: k7q2m9x4}\n", want: "defaults.yaml:1: this bakes in a password"},
		{spec: "kernel: {args: [quiet, k3os.token=k7q2m9x4]}", want: "kiln.yaml:3: this bakes in a token"},
		{options: BuildOptions{Formats: []string{"update"}}, want: "or pass --unsigned"},
		{options: BuildOptions{Formats: []string{"update"}, Unsigned: true}, want: passes},
		{options: BuildOptions{Version: "latest"}, want: `version "latest" is not a semantic version`},
	} {
		t.Chdir(t.TempDir())
		spec := "name: edge\nconfig: defaults.yaml\n" + c.spec
		writeFiles(t, map[string]string{"kiln.yaml": spec, "defaults.yaml": c.config})
		c.options.Spec, c.options.Output, c.options.Offline = "kiln.yaml", "dist", true
		_, err := Build(t.Context(), c.options)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "k7q2m9x4") {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestTheSigningKeyIsRefusedByAnyRoute(t *testing.T) {
	t.Setenv("KILN_CACHE", t.TempDir())
	t.Chdir(t.TempDir())
	keyOf := func(dir string) string {
		_, initErr := starter.Write(dir)
		key, err := os.ReadFile(dir + "/kiln.key")
		if initErr != nil || err != nil {
			t.Fatal(initErr, err)
		}
		return string(key)
	}
	own, other := keyOf("own"), keyOf("other")
	// The public key alone tells which private key signs.
	if err := os.Remove("own/kiln.key"); err != nil {
		t.Fatal(err)
	}
	b, err := newBuilder("own/kiln.yaml", "", nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ name, origin, text, keyFile, want string }{
		{"/opt/notes", rootfs.UserOrigin, own, "", "/opt/notes (from files) holds the signing key"},
		{"/a.yaml", "addon a", "k: " + base64.StdEncoding.EncodeToString([]byte(own)), "", "(from addon a)"},
		{"/config.yaml", "config:", "# " + own, "", "(from config)"},
		{"/app.tar", "image app", own, "", "(from image app)"},
		{"/other.tar", "image app", other, "", ""},
		{"/other.tar", "image app", other, "other/kiln.key", "(from image app)"},
	} {
		p := &disk.Input{Result: rootfs.Result{Root: tree.New()}}
		if err := p.Root.Add(tree.File(c.name, 0o644, tree.Text(c.text), c.origin)); err != nil {
			t.Fatal(err)
		}
		err := b.refuseSigningKey(t.Context(), p, c.keyFile)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.want)
		}
	}
}

// writeFiles writes files below the working folder.
func writeFiles(t *testing.T, files map[string]string) {
	t.Helper()
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}
