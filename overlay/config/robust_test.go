package config

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"kiln/internal/yamldoc"
	"kiln/k3s"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/k3skeys"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/userdata"
	"kiln/overlay/config/value"
)

func TestSavedOtherWays(t *testing.T) {
	const config = "#cloud-config\nhostname: h # é\nwrite_files:\n- path: /etc/é\n  content: |\n    ü\n    b\nk3os:\n" +
		"  token: t\n"
	crlf := strings.ReplaceAll(config, "\n", "\r\n")
	wide := func(order binary.AppendByteOrder) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + crlf)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
	for _, saved := range []string{
		crlf, "\ufeff" + config, wide(binary.LittleEndian), wide(binary.BigEndian), "\n\n" + config + "  labels:\nusers:\n",
	} {
		if diff := cmp.Diff(listing(translate(config)), listing(translate(saved))); diff != "" {
			t.Errorf("%q: %s", saved, diff)
		}
	}
}

func TestLimits(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i+1, i+1, i, i)
	}
	half := "{path: /etc/a, encoding: gz+b64, content: " + b64(gzipped(strings.Repeat("x", yamldoc.MaxSize/2+1))) + "}"
	wrapped := "hostname: h"
	for range userdata.MaxWrapping + 1 {
		wrapped = gzipped(wrapped)
	}
	const refused = "k3s waits\nerror a"
	checkExamples(t, []example{
		{"large", one(strings.Repeat("#", yamldoc.MaxSize+1)), refused + "…16 MiB…"},
		{"large unpacked", one(gzipped(strings.Repeat("#", yamldoc.MaxSize+1))), refused + "…16 MiB…"},
		{"files large together", one("write_files: [" + half + ", " + half + "]"), "/etc/a 644 x…\nerror a:1: …16 MiB…"},
		{"an alias bomb", one(bomb), refused + "…aliases…"},
		{"deep", one("a: " + strings.Repeat("[", 101) + strings.Repeat("]", 101)), refused + "…100 levels…"},
		{"tiny values", one("a: [" + strings.Repeat("1,", yamldoc.MaxSize/2-8) + "]"), refused + "…100000 values…"},
		{"tiny lines", one("a:\n" + strings.Repeat("- 1\n", yamldoc.MaxSize/4-8)), refused + "…100000 values…"},
		{"very deep", one("a: " + strings.Repeat("[", 1<<20)), refused + "…100 levels…"},
		{"many words in one value", one("k3os: {ntp_servers: '" + strings.Repeat("a,", 1<<20) + "'}"),
			"error a:1: …100000 values"},
		{"wrapped", one(wrapped), refused + "…layers…"},
		{"punctuation in text is no value",
			one("write_files:\n- content: |\n" + strings.Repeat("    - a: [b, c]\n", value.MaxValues) +
				"  path: /etc/a\n- {path: /etc/b, content: '" + strings.Repeat("'',", 3*value.MaxValues) + "'}"),
			"/etc/a …\n/etc/b …"},
	})
}

const awkward = "a \"b\" 'c' $HOME `id` %n \\ #d\n[Service]\nX=y"

func TestTextStaysText(t *testing.T) {
	const line = "a \"b\" $HOME `id` %n \\n"
	p := translate(fmt.Sprintf("runcmd: [[printf, '%%s', %[1]q]]\nk3os: {environment: {A: %[1]q, B: %[2]q}}\n"+
		"k3s: {registries: {configs: {r: {auth: {password: %[1]q}}}}}", awkward, line))
	shell := func(script string) string {
		out, err := exec.Command("sh", "-c", script).CombinedOutput()
		if err != nil {
			t.Fatalf("sh: %v: %s", err, out)
		}
		return string(out)
	}
	var registries struct {
		Configs map[string]struct{ Auth struct{ Password string } }
	}
	if err := yaml.Unmarshal(fileOf(t, p, k3s.K3s.RegistriesFile()).Content, &registries); err != nil {
		t.Fatal(err)
	}
	got := []string{
		shell(string(p.Commands[0].Script)), shell(string(plan.EnvFile(p.Environment)) + `printf %s "$A"`),
		registries.Configs["r"].Auth.Password,
		shell(string(fileOf(t, p, k3skeys.EnvironmentFile).Content) + `printf %s "$B"`),
	}
	if diff := cmp.Diff([]string{awkward, awkward, awkward, line}, got); diff != "" {
		t.Error(diff)
	}
}

func TestSystemdTakesTheUnits(t *testing.T) {
	p := translate(`mounts: [{device: 'nas:/100%n "x"', path: '/mnt/a b-%i$x', type: nfs, options: 'a=%h'}]
write_files: [{path: /etc/local.d/a.start, permissions: "0755"}]`)
	dir, args := t.TempDir(), []string{"verify", "--man=no"}
	for _, f := range p.Files {
		if name := filepath.Join(dir, path.Base(f.Path)); strings.HasPrefix(f.Path, draft.UnitDir) {
			if err := os.WriteFile(name, f.Content, 0o644); err != nil {
				t.Fatal(err)
			}
			args = append(args, name)
		}
	}
	out, err := exec.Command("systemd-analyze", args...).CombinedOutput()
	if err != nil || len(args) != 4 || strings.Contains(string(out), dir) {
		t.Errorf("systemd-analyze %q: %v\n%s", args, err, out)
	}
}

// examplesOfDocs returns the YAML blocks of the pages about cloud-config.
func examplesOfDocs(t testing.TB) []string {
	var blocks []string
	for _, page := range []string{"reference/cloud-config.md", "from-k3os.md"} {
		text, err := os.ReadFile("../../docs/" + page)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
			if !strings.HasPrefix(m[1], "# kiln.yaml") {
				blocks = append(blocks, strings.ReplaceAll(m[1], "replace-this-", "k7q2-"))
			}
		}
	}
	if len(blocks) == 0 {
		t.Fatal("the docs hold no example")
	}
	return blocks
}

func TestDocsTranslate(t *testing.T) {
	for _, block := range examplesOfDocs(t) {
		if p := translate(block); len(p.Diagnostics) > 0 || len(listing(p)) == 0 {
			t.Errorf("%s\ngives:\n%s", block, strings.Join(listing(p), "\n"))
		}
	}
}

// Each value of each example is replaced in turn by text that tries to start a line of its own.
func TestNoValueStartsALine(t *testing.T) {
	scalar := regexp.MustCompile(`(?m)(: |- |\[|, )("[^"\n]*"|[\w/][\w/.=-]*)`)
	for _, block := range examplesOfDocs(t) {
		for _, at := range scalar.FindAllStringSubmatchIndex(block, -1) {
			config := block[:at[4]] + strconv.Quote(strings.Trim(block[at[4]:at[5]], `"`)+"\nForged=1") + block[at[5]:]
			for _, f := range translate(config).Files {
				if strings.HasPrefix(string(f.Content), "# Written by kiln") && strings.Contains(string(f.Content), "\nForged") {
					t.Errorf("%s\ngives %s:\n%s", config, f.Path, f.Content)
				}
			}
		}
	}
}

var userName = regexp.MustCompile(`^[A-Za-z_][\w.-]{0,31}$`)

func checkPlan(t *testing.T, source plan.Source) {
	p := Translate([]plan.Source{source}, nil)
	for i, f := range p.Files {
		if f.Path != path.Clean("/"+f.Path) || f.Path == "/" || strings.ContainsAny(f.Path, "\x00\n") ||
			i > 0 && f.Path <= p.Files[i-1].Path {
			t.Errorf("file %d has the path %q", i, f.Path)
		}
	}
	for _, u := range p.Users {
		text := strings.Join(slices.Concat(u.Keys, u.Sudo, u.Groups), "") + u.Password + u.Gecos + u.Shell + u.Home
		if !userName.MatchString(u.Name) || strings.ContainsAny(text, "\n\x00") {
			t.Errorf("user %+v would break a file", u)
		}
	}
	if p.K3s.Broken && p.Diagnostics.Err() == nil {
		t.Error("k3s waits, and no error says why")
	}
	if diff := cmp.Diff(listing(p), listing(Translate([]plan.Source{source}, nil))); diff != "" {
		t.Errorf("a second run differs: %s", diff)
	}
}

func FuzzCloudConfig(f *testing.F) {
	kinds := []plan.Kind{plan.Config, plan.MetaData, plan.NetworkConfig}
	for _, block := range append(examplesOfDocs(f), multipartConfig, gzipped("hostname: h"), "#!/bin/sh\n") {
		f.Add(uint8(0), []byte(block))
	}
	f.Add(uint8(1), []byte("instance-id: a\nlocal-hostname: b.c\npublic-keys: ["+keyA+"]\nnetwork: 'ethernets: {e: {}}'"))
	f.Add(uint8(2), []byte("version: 1\nconfig: [{type: bond, name: b, params: {bond-mode: 1}, "+
		"subnets: [{type: static, address: 10.0.0.2/8, routes: [{network: '::', prefix: 0}]}]}, {type: route}]"))
	f.Fuzz(func(t *testing.T, kind uint8, data []byte) {
		checkPlan(t, plan.Source{Name: "a", Kind: kinds[int(kind)%len(kinds)], Data: data})
	})
}

func FuzzCmdline(f *testing.F) {
	f.Add(`ro hostname=h "run_cmd=echo a" k3os.k3s_args=agent k3os.k3s_args="--node-label a=b" ` +
		`k3os.server_url=https://s:6443 k3os.install.silent`)
	f.Add(`k3os.sysctl[a.b]=1 k3os.labels.a.b=c k3s.config.tls-san=x k3os.wifi.name=w write_files.path=/etc/a ` +
		`network-config=e30=`)
	f.Fuzz(func(t *testing.T, line string) {
		checkPlan(t, plan.Source{Name: "a", Kind: plan.Cmdline, Data: []byte(line)})
	})
}
