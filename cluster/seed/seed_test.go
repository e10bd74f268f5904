package seed

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestWrite(t *testing.T) {
	const good = "#cloud-config\r\nhostname: edge-1\r\n"
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"good.yaml": good, "bad.yaml": "hostname: [\n"} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	seed := func(o Options) []byte {
		t.Helper()
		o.Config, o.Output = "good.yaml", "seed.iso"
		err := Write(o)
		data, readErr := os.ReadFile(o.Output)
		if err != nil || readErr != nil {
			t.Fatal(err, readErr)
		}
		return data
	}
	file := func(name string) string {
		cmd := exec.Command("xorriso", "-osirrox", "on", "-indev", "seed.iso", "-concat", "append", "-", "/"+name)
		out, err := cmd.Output()
		if err != nil {
			t.Fatal(err)
		}
		return string(out)
	}
	seed(Options{InstanceID: "0123", Hostname: "no"})
	meta := file("meta-data")
	if file("user-data") != good || meta != `{"instance-id":"0123","local-hostname":"no"}`+"\n" {
		t.Errorf("the drive holds %q and %q", file("user-data"), meta)
	}
	seed(Options{Hostname: "a"})
	id, _, _ := strings.Cut(file("meta-data"), ",")
	last := seed(Options{Hostname: "b"})
	if bytes.Contains(last, []byte(id)) || !bytes.Equal(last, seed(Options{Hostname: "b"})) {
		t.Error("the instance id does not follow the content, or the bytes do not repeat")
	}
	for _, o := range []Options{{Config: "bad.yaml", Output: "seed.iso"}, {Config: "good.yaml", Output: "good.yaml"}} {
		if err := Write(o); err == nil || file("user-data") != good {
			t.Errorf("%v gives %v", o, err)
		}
	}
}
