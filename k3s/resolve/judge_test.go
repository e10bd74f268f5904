package resolve

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"kiln/k3s"
	"kiln/k3s/flags"
)

// judge runs k3s's own code, which lives in a nested module.
func judge(t *testing.T, input, output any, args ...string) {
	t.Helper()
	data, err := json.Marshal(input)
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"run", "."}, args...)...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = "../judge", bytes.NewReader(data), os.Stderr
	cmd.Env = append(os.Environ(), "GOWORK=off", "CGO_ENABLED=0")
	// The judge makes some 30,000 small files, which takes a disk minutes and memory seconds.
	if info, err := os.Stat("/dev/shm"); err == nil && info.IsDir() {
		cmd.Env = append(cmd.Env, "JUDGE_TMPDIR=/dev/shm")
	}
	if data, err = cmd.Output(); err != nil {
		t.Fatalf("cannot run the judge: %v", err)
	}
	if err := json.Unmarshal(data, output); err != nil {
		t.Fatal(err)
	}
}

// trial is a node's files and command line, with what kiln says of them.
type trial struct {
	Files  tree
	Args   []string
	config *k3s.Config
}

type verdict struct {
	Values values
	Fatal  string
}

// asOnNode resolves in, and returns the files and command line that k3s would get.
func asOnNode(in k3s.Input) trial {
	c := Config(in)
	return trial{c.Files(), c.Args, c}
}

// typed prints values as k3s's typed flags do.
func typed(effective values) values {
	for name, list := range effective {
		if flag, _ := flags.Lookup(name); flag.Type != flags.List && flag.Type != flags.String {
			effective[name] = flag.Canonical(list)
		}
	}
	return effective
}

// parserFaults are the messages that stand for an exit in k3s's config or flag parser, as opposed to a later one.
var parserFaults = []string{
	"cannot read this file", "is not valid YAML", "two names", "agent exits on", "like a flag", "takes true or false",
	"whole number", "with a unit",
}

func (tr trial) refusedByParser() bool {
	err := tr.config.Diagnostics.Err()
	says := func(fault string) bool { return strings.Contains(err.Error(), fault) }
	return err != nil && slices.ContainsFunc(parserFaults, says)
}

// agree has k3s judge every trial, and returns its verdicts.
func agree(t *testing.T, trials []trial) []verdict {
	t.Helper()
	var verdicts []verdict
	judge(t, trials, &verdicts)
	faults := 0
	for i, tr := range trials {
		problem := ""
		if tr.refusedByParser() != (verdicts[i].Fatal != "") {
			problem = fmt.Sprintf("k3s says %q, and kiln:\n%s", verdicts[i].Fatal, tr.config.Diagnostics)
		} else if verdicts[i].Fatal == "" {
			problem = cmp.Diff(verdicts[i].Values, typed(tr.config.Effective()), cmpopts.EquateEmpty())
		}
		if problem != "" {
			t.Errorf("case %d, k3s %q with %#v (-k3s +kiln):\n%s", i, tr.Args, tr.Files, problem)
			if faults++; faults == 5 {
				t.FailNow()
			}
		}
	}
	return verdicts
}

func TestWorkedCases(t *testing.T) {
	const fatal = "fatal"
	cases := []struct {
		// files are config.yaml and then the drop-ins; args are the cloud-config's; token is K3S_TOKEN.
		files, args, token string
		// want is one flag's name and values, or fatal.
		want string
	}{
		{files: "node-label: [a=1]", args: "--node-label b=2", want: "node-label|a=1|b=2"},
		{files: "token: f", args: "--token c", want: "token|c"},
		{files: "token: f", token: "e", want: "token|f"},
		{files: "token:", want: "token|"},
		// k3s alone would let the empty key mask the variable, and exit on the two names.
		{files: "token:", token: "e", want: "token|e"},
		{files: "token: f", args: "-t c", want: "token|c"},
		{files: "token: f|t: g", want: fatal},
		{files: "disable: [traefik]|disable: [servicelb]", want: "disable|servicelb"},
		{files: "disable: traefik|disable+: servicelb", want: "disable|traefik|servicelb"},
		{files: "disable: traefik|disable+: servicelb|disable: [coredns]", want: "disable|coredns"},
		{files: "disable: [traefik]|disable: []", want: "disable"},
		{files: "disable: [traefik]|disable+:", want: "disable|traefik"},
		{files: "disable: [traefik]|disable:", want: "disable|"},
		{files: `disable: "traefik, servicelb"`, want: "disable|traefik, servicelb"},
		{files: "token: a|token+: b", want: "token|b"},
		{files: "write-kubeconfig-mode: 0644", want: "write-kubeconfig-mode|420"},
		{files: "token: 012345", want: "token|5349"},
		{files: "token: 1e3", want: "token|1000"},
		{files: "token: 1.10", want: "token|1.1"},
		{files: "token: yes", want: "token|true"},
		{files: "token: 0x10", want: "token|16"},
		{files: "cluster-init: yes", want: "cluster-init|true"},
		{files: "cluster-init: 1", want: "cluster-init|true"},
		{files: "cluster-init: off", want: "cluster-init|false"},
		{files: `cluster-init: "yes"`, want: fatal},
		{files: "cluster-init:", want: fatal},
		{files: "cluster-init: true", args: "--cluster-init=false", want: "cluster-init|false"},
		{args: "--cluster-init false --token x", want: "token|x"},
		{files: "node-label: {a: b}", want: "node-label|[{a b}]"},
		{files: `kubelet-arg: ["eviction-hard=a<1,b<2"]`, want: "kubelet-arg|eviction-hard=a<1,b<2"},
		{files: "node-name: [a, b]", want: "node-name|b"},
		{files: "etcd-s3-timeout: 300", want: fatal},
		{files: `https-listen-port: "06443"`, want: "https-listen-port|3363"},
		{args: "--token --debug", want: "token|--debug"},
		{files: "|token: z|token: x|token: w", want: "token|x"},
		{files: "no-deploy: traefik", want: "disable"},
		{files: "disable: [traefik]", args: "agent", want: fatal},
		{args: "--disable servicelb", want: "disable|servicelb"},
	}
	names := []string{"config.yaml", "config.yaml.d/10-b.YML", "config.yaml.d/9-a.yaml", "config.yaml.d/99.conf"}
	var trials []trial
	for _, c := range cases {
		files := tree{}
		for i, text := range strings.Split(c.files, "|") {
			files[names[i]] = text
		}
		l := argsLayer("a", c.args)
		l.Env = []k3s.Pair{{Key: "K3S_TOKEN", Value: c.token}}
		trials = append(trials, asOnNode(k3s.Input{Layers: []k3s.Layer{l}, Files: onNode(files)}))
	}
	for i, v := range agree(t, trials) {
		name, _, _ := strings.Cut(cases[i].want, "|")
		got := strings.Join(append([]string{name}, v.Values[name]...), "|")
		if v.Fatal != "" {
			got = fatal
		}
		equal(t, fmt.Sprint(cases[i]), got, cases[i].want)
	}
}

type flagFacts struct {
	Names, Variables []string
	Type, Default    string
}

// newer reports whether the table has a flag from after the k3s that tests run.
func newer(f flags.Flag) bool { return f.SinceMinor > 35 }

func tableFor(role k3s.Role) []flags.Flag {
	return slices.DeleteFunc(slices.Clone(flags.All()), func(f flags.Flag) bool {
		return !f.K3s || newer(f) || role == k3s.Server && !f.Server || role == k3s.Agent && !f.Agent
	})
}

func TestTableMatchesK3sSource(t *testing.T) {
	var roles map[k3s.Role][]flagFacts
	judge(t, nil, &roles, "flags")
	equal(t, "roles", slices.Sorted(maps.Keys(roles)), []k3s.Role{k3s.Agent, k3s.Server})
	for role, facts := range roles {
		want, got := tree{}, tree{}
		for _, f := range facts {
			want[f.Names[0]] = fmt.Sprint(f.Type, f.Names[1:], f.Variables)
			flag, _ := flags.Lookup(f.Names[0])
			// The pause image differs from release to release.
			if f.Default != "" && flag.Name != "pause-image" {
				equal(t, "default of "+flag.Name, flag.Canonical([]string{flag.Default})[0], f.Default)
			}
		}
		for _, f := range tableFor(role) {
			got[f.Name] = fmt.Sprint(string(f.Type), strings.Fields(f.Short), strings.Fields(f.Variable))
		}
		equal(t, string(role), got, want)
	}
}
