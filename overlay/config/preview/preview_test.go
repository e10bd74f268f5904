package preview

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kiln/overlay/config"
	"kiln/overlay/config/plan"
)

func translate(name, text string) *plan.Plan {
	return config.Translate([]plan.Source{{Name: name, Data: []byte(text)}}, nil)
}

func TestSecretsAreShownOnlyIfAsked(t *testing.T) {
	p := translate("a", `
ssh_authorized_keys: ["https://u:hush1@k.example/keys"]
run_cmd: [login hush2]
write_files: [{path: /etc/a, content: hush3}]
mounts: [[//nas/a, /mnt/a, cifs, password=hush4]]
k3os:
  token: hush5
  password: hush6
  wifi: [{name: w, passphrase: hush7777}]
  environment: {https_proxy: "http://u:hush8@p.example", API_TOKEN: hush9}
  data_sources: ["https://c.example/?sig=hushA"]
k3s: {registries: {configs: {r: {auth: {password: hushB}}}}}
`)
	for _, show := range []bool{false, true} {
		summary := Of(p, show)
		data, err := json.Marshal(summary)
		if err != nil {
			t.Fatal(err)
		}
		for _, output := range []string{string(data), summary.Text()} {
			for _, id := range "123456789AB" {
				if strings.Contains(output, "hush"+string(id)) != show {
					t.Errorf("hush%c with secrets shown=%t:\n%s", id, show, output)
				}
			}
		}
	}
}

func TestWriteReplacesItsOwnDropins(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"old", "new"} {
		if err := Write(translate(name, "k3os: {token: t}"), dir); err != nil {
			t.Fatal(err)
		}
	}
	entries, err := os.ReadDir(filepath.Join(dir, "etc/rancher/k3s/config.yaml.d"))
	if err != nil || len(entries) != 1 || !strings.Contains(entries[0].Name(), "new") {
		t.Fatalf("the folder holds %v, %v", entries, err)
	}
	if info, err := entries[0].Info(); err != nil || info.Mode() != 0o600 {
		t.Errorf("the drop-in is %v, %v", info, err)
	}
}

func TestWriteStaysInItsFolder(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	if err := os.Symlink(outside, filepath.Join(dir, "opt")); err != nil {
		t.Fatal(err)
	}
	if err := Write(translate("a", "write_files: [{path: /etc/a}, {path: /opt/b}]"), dir); err == nil {
		t.Error("a link out of the folder was followed")
	}
	for _, folder := range []string{outside, filepath.Join(dir, "etc")} {
		if entries, _ := os.ReadDir(folder); len(entries) > 0 {
			t.Errorf("%s holds %v", folder, entries)
		}
	}
}
