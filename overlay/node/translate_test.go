//go:build linux

package node

import (
	"math/rand/v2"
	"os"
	"path"
	"strings"
	"testing"

	"kiln/k3s"
	"kiln/overlay/config"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/preview"
	"kiln/overlay/node/host/hosttest"
)

const (
	stateConfig = "/var/lib/kiln/config.d/10-mine.yaml"
	smallFault  = "- {path: /etc/motd, content: hi, permissions: rw-r--r--}\n"
)

// keyForms holds, for each key of a cloud-config, values that are sound and values that are not.
var keyForms = [][]string{
	{"hostname: n1", "hostname: [a, b]", "hostname: 'no good'"},
	{"timezone: UTC", "timezone: {a: b}"},
	{"users: [default, {name: ann}]", "users: [{name: 'a b'}]", "users: [{name: ann, uid: many}]"},
	{"ntp: {servers: [192.0.2.1]}", "ntp: {servers: {a: b}}"},
	{"runcmd: []", "runcmd: [{a: b}]"},
	{"network: {ethernets: {eth0: {dhcp4: true}}}", "network: {ethernets: {eth0: {addresses: [nowhere]}}}"},
	{"k3os: {labels: {a: b}}", "k3os: {sysctls: [x]}", "k3os: {token: [a]}", "k3os: {k3s_args: [agent]}", "k3os: 1"},
	{
		"k3s: {config: {tls-san: a}}", "k3s: {server_url: 'https://192.0.2.1:6443', token: hunter2hunter2}",
		"k3s: {role: worker bee}", "k3s: {config: {disable: ['']}}", "k3s: {registries: {mirrors: {a: {rewrite: {'(': b}}}}}",
	},
	{
		"write_files: [{path: /etc/motd, content: hi}]", "write_files:\n" + smallFault, "write_files: [{content: hi}]",
		"write_files: [{path: " + registriesFile + ", content: 'mirrors: ['}]",
		"write_files: [{path: " + registriesFile + ", content: 'mirrors: {docker.io: {}}'}]",
		"write_files: [{path: " + k3s.K3s.ConfigFile() + ", content: 'tls-san: b'}]",
	},
	{"no_such_key: 1", "serverurl: https://192.0.2.1:6443"},
}

var fileForms = []struct {
	path  string
	texts []string
}{
	{dropinFile, []string{"tls-san: c", "disable: ['']", "tls-san: ["}},
	{registriesFile, []string{"mirrors: {docker.io: {}}", "mirrors: [", "mirrors: {a: {endpoint: https://a.invalid}}"}},
}

func TestNodeAgreesWithTranslate(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(texts []string) string { return texts[random.IntN(len(texts))] }
	type outcome struct{ errors, waits bool }
	seen := map[outcome]bool{}
	for range 120 {
		n, shown := newNode(t, ""), ""
		var sources []plan.Source
		for i, name := range []string{configFile, stateConfig} {
			text := []string{keyConfig, ""}[i]
			for _, forms := range keyForms {
				if random.IntN(6) == 0 {
					text += pick(forms) + "\n"
				}
			}
			if i > 0 && random.IntN(15) == 0 {
				text += "unclosed: ["
			}
			n.Write(name, text)
			sources = append(sources, plan.Source{Name: name, Data: []byte(text)})
			shown += name + ":\n" + text + "\n"
		}
		var onDisk []k3s.File
		for _, form := range fileForms {
			if text := pick(form.texts); random.IntN(6) == 0 {
				n.Write(form.path, text)
				onDisk = append(onDisk, k3s.File{Path: form.path, Data: []byte(text)})
				shown += form.path + ":\n" + text + "\n"
			}
		}
		n.powerOn()
		translation := config.Translate(sources, n.image, onDisk...)
		waits := preview.Of(translation, false).Waits
		seen[outcome{translation.Diagnostics.Err() != nil, waits}] = true
		switch current := n.supervisor.Current; {
		case waits != (current == nil):
			t.Errorf("translate says that k3s waits: %t, for\n%s\nThe node says:\n%s", waits, shown, n.shown())
		case !waits && len(k3s.Changed(translation.K3s.Config, current.Config)) > 0:
			t.Errorf("the node differs in %q, for\n%s", k3s.Changed(translation.K3s.Config, current.Config), shown)
		case !strings.Contains(n.Read(keysFile), key):
			t.Errorf("the owner has no key, for\n%s", shown)
		}
	}
	if !seen[outcome{false, false}] || !seen[outcome{true, false}] || !seen[outcome{true, true}] {
		t.Errorf("the configs gave only these outcomes: %+v", seen)
	}
}

func TestSmallFaultHoldsNothingBack(t *testing.T) {
	n := newNode(t, keyConfig+"hostname: n1\nwrite_files:\n"+smallFault).powerOn()
	n.expect("error: "+configFile, "server n1")
	n.edit(stateConfig, "k3s: {config: {tls-san: a}}\nwrite_files: [{path: /etc/a, content: a}]")
	n.expect("running", "server n1 a")
	n.Expect("/etc/a", "a")
	n.edit(stateConfig, "k3s: {config: {tls-san: a}}")
	n.Expect("/etc/a", hosttest.Absent)

	// That config is the one to stay, though it never was without errors.
	n.Write(configFile, "hostname: [")
	n.powerOn().expect("last valid one stays", "server n1 a")
	n.Expect(keysFile, key+"\n")
}

func TestFaultTakesNothingAway(t *testing.T) {
	n := newNode(t, keyConfig+"hostname: n1\nnetwork: {ethernets: {eth0: {addresses: [10.0.0.2/24]}}}\n"+
		"write_files:\n- {path: /etc/motd, content: old}\n").powerOn()
	static := n.Read(linkFile)
	n.edit(stateConfig, "network: {ethernets: {eth0: {addresses: [10.0.0.300/24]}}}")
	n.edit(configFile, "ssh_authorized_keys: {a: b}\nhostname: n1\nwrite_files:\n"+smallFault)
	for range 2 {
		n.expect("until the config's errors are mended", "server n1")
		n.Expect(keysFile, key+"\n")
		n.Expect("/etc/motd", "old")
		n.Expect(linkFile, static)
		n.powerOn()
	}
	n.Write(stateConfig, "")
	n.edit(configFile, "hostname: n1")
	n.Expect(keysFile, hosttest.Absent)
	n.Expect("/etc/motd", hosttest.Absent)
}

func TestKeysOutlastASecondFaultBeforeTheFirstStart(t *testing.T) {
	n := newNode(t, keyConfig+"k3s: {role: agent}").powerOn()
	n.edit(configFile, keyConfig+"k3s: {role: agent")
	n.powerOn().expect("waiting for a config without errors")
	n.Expect(keysFile, key+"\n")
}

func TestUnreadableFileHoldsK3s(t *testing.T) {
	for _, name := range []string{stateConfig, dropinFile, registriesFile} {
		n := newNode(t, keyConfig)
		n.Write(path.Dir(name)+"/.keep", "")
		// A link to itself cannot be read, not even by root.
		if err := os.Symlink(path.Base(name), n.Root+name); err != nil {
			t.Fatal(err)
		}
		n.powerOn().expect(name)
		n.Expect(keysFile, key+"\n")
	}
}
