package resolve

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"kiln/k3s"
)

// In these tables, | parts the items of k3s_args.
var acceptedArgs = []struct {
	args     string
	want     values
	warnings []string
}{
	{args: "", want: values{}},
	{args: "server|--node-name|a", want: values{"node-name": {"a"}}},
	{args: "--node-name=a", want: values{"node-name": {"a"}}},
	{args: "Server| --node-name a ", want: values{"node-name": {"a"}}},
	{args: "-node-name|a|server", want: values{"node-name": {"a"}}},
	{
		args: "-t|x|-o=/k|-i 10.0.0.1|-v|2",
		want: values{"token": {"x"}, "write-kubeconfig": {"/k"}, "node-ip": {"10.0.0.1"}, "v": {"2"}},
	},
	{
		args: "--cluster-init|true|--debug=False|--selinux yes",
		want: values{"cluster-init": {"true"}, "debug": {"false"}, "selinux": {"true"}},
	},
	{
		args: "--cluster-init|false|--token|x", want: values{"cluster-init": {"false"}, "token": {"x"}},
		warnings: []string{"a:1: --cluster-init false is read as false"},
	},
	{
		args: "--disable|traefik|servicelb|--disable=coredns, runtimes",
		want: values{"disable": {"traefik", "servicelb", "coredns", "runtimes"}},
	},
	{args: "--disable traefik servicelb|--disable|traefik", want: values{"disable": {"servicelb", "traefik"}}},
	{
		args: "--write-kubeconfig-mode|0644|--token=012345|--agent-token 1e3",
		want: values{"write-kubeconfig-mode": {"0644"}, "token": {"012345"}, "agent-token": {"1e3"}},
	},
	{args: `--write-kubeconfig-mode="644"|--token="q"`, want: values{"write-kubeconfig-mode": {"644"}, "token": {`"q"`}}},
	{args: "--token|a \"b\" 'c' $d %e\n--debug", want: values{"token": {"a \"b\" 'c' $d %e\n--debug"}}},
	{args: `--token=it's a "b --cc`, want: values{"token": {`it's a "b --cc`}}},
	{
		args: "--token|--debug", want: values{"token": {"--debug"}},
		warnings: []string{"a:1: the word after --token looks like a flag"},
	},
	{args: "--token|server", want: values{"token": {"server"}}},
	{args: "--etcd-snapshot-schedule-cron|0 */5 * * 1,3", want: values{"etcd-snapshot-schedule-cron": {"0 */5 * * 1,3"}}},
	{args: "--etcd-snapshot-schedule-cron 0 */5 * * *", want: values{"etcd-snapshot-schedule-cron": {"0 */5 * * *"}}},
	{
		args: "k3s server --etcd-snapshot-schedule-cron=0 1 * * * --debug --kubelet-arg 'a=b --debug' \\\n" +
			"  \"--disable=traefik\" -t \"x y\" --node-label 'a=1' b=2",
		want: values{
			"etcd-snapshot-schedule-cron": {"0 1 * * *"}, "debug": {"true"}, "kubelet-arg": {"a=b --debug"},
			"disable": {"traefik"}, "token": {"x y"}, "node-label": {"a=1", "b=2"},
		},
	},
	{args: "--kubelet-arg=eviction-hard=a<1, b<2 --cc", want: values{"kubelet-arg": {"eviction-hard=a<1, b<2 --cc"}}},
	{
		args: "--kubelet-arg|--node-ip=::|--kubelet-arg --max-pods=9",
		want: values{"kubelet-arg": {"--node-ip=::", "--max-pods=9"}},
	},
	{args: "--kube-scheduler-arg|a=1|b=2", want: values{"kube-scheduler-arg": {"a=1", "b=2"}}},
	{
		args: "--kubelet-arg|bare|--kube-proxy-arg|bare",
		want: values{"kubelet-arg": {"bare=true"}, "kube-proxy-arg": {"bare"}},
	},
	{
		args: "--etcd-arg|gates|A=true|--etcd-arg count 3", want: values{"etcd-arg": {"gates=A=true", "count=3"}},
		warnings: []string{`a:2: …"gates" is joined`, `a:4: …"count" is joined`},
	},
	{
		args: "--node-ip 10.1.0.1, fd00::1|--cluster-dns= 10.43.0.9",
		want: values{"node-ip": {"10.1.0.1,fd00::1"}, "cluster-dns": {"10.43.0.9"}},
	},
	{
		args: "--node-label=a=1,b=|--node-taint|k:NoSchedule,k:NoExecute",
		want: values{"node-label": {"a=1", "b="}, "node-taint": {"k:NoSchedule", "k:NoExecute"}},
	},
	{
		args: "--node-label|node.kubernetes.io/x=1|topology.kubernetes.io/zone=z",
		want: values{"node-label": {"node.kubernetes.io/x=1", "topology.kubernetes.io/zone=z"}},
	},
	{
		args: "--no-deploy traefik.yaml servicelb", want: values{"disable": {"traefik", "servicelb"}},
		warnings: []string{"a:1: no-deploy is retired"},
	},
	{
		args: "--no-flannel|--disable-selinux", want: values{"flannel-backend": {"none"}},
		warnings: []string{"a:1: no-flannel is retired", "a:2: disable-selinux is retired and is left out"},
	},
	{args: "--cluster-secret|x", want: values{"token": {"x"}}, warnings: []string{"a:2: cluster-secret is retired"}},
	{
		args: "--token=new|--cluster-secret=old", want: values{"token": {"new"}},
		warnings: []string{"a:2: cluster-secret is retired", "a:2: token is also set at a:1"},
	},
	{
		args: "--flannel-backend=wireguard", want: values{"flannel-backend": {"wireguard-native"}},
		warnings: []string{"a:1: …retired"},
	},
	{
		args: "--node-name=|--config|/etc/rancher/k3s/config.yaml", want: values{},
		warnings: []string{"a:1: node-name has an empty value"},
	},
	{
		args: "--cluster-init|--datastore-endpoint|etcd", want: values{"cluster-init": {"true"}},
		warnings: []string{"a:3: datastore-endpoint takes a URL"},
	},
	{
		args: "agent|-s|https://s:6443|-t|x|--disable|traefik", want: values{"server": {"https://s:6443"}, "token": {"x"}},
		warnings: []string{"a:7: disable is for servers only"},
	},
}

var refusedArgs = map[string]string{
	"server|--disabel|traefik|servicelb":                     `a:2: k3s has no flag --disabel; did you mean "disable"?`,
	"server --debug --zzzzzzzz x":                            "a:1: …put it under k3s.config",
	"--disable-traefik":                                      "a:1: …name traefik under disable",
	"--cni=calico":                                           "a:1: …only RKE2 has it",
	"--disable|treafik":                                      `a:2: …did you mean "traefik"?`,
	"--disable=network-policy":                               "a:1: …use the flag disable-network-policy",
	"--disable=local-path-provisioner":                       `a:1: …"local-storage"`,
	"--disable=traefik,":                                     "a:1: disable has an empty item",
	"--disable=":                                             "a:1: disable has an empty item",
	"--disable||--debug":                                     "a:2: disable has an empty item",
	"--no-deploy=traefik,,servicelb":                         "a:1: disable has an empty item",
	"server|--node-name":                                     "a:2: --node-name needs a value",
	"--tls-san|--debug":                                      "a:1: --tls-san needs a value",
	"--node-name|a|b":                                        "a:3: this word follows --node-name",
	"server|cluster-init":                                    "a:2: …write --cluster-init",
	"sever|--debug":                                          `a:1: …did you mean "server"?`,
	"server|“--debug”":                                       "a:2: …typographic quote",
	"--disable=traefik”":                                     "a:1: …typographic quote",
	"server|–disable|traefik":                                "a:2: …typographic dash",
	"server|agent":                                           "a:2: this says agent, but a:1 says server",
	"agent":                                                  "a:1: an agent needs a server",
	"server|-t=x|--server=10.0.0.1:6443":                     "a:3: server (server_url) takes an https URL",
	"--debug=maybe":                                          "a:1: --debug takes true or false",
	"--https-listen-port=x":                                  "a:1: https-listen-port takes a whole number",
	"--etcd-s3-timeout=300":                                  "a:1: …with a unit",
	"--node-ip=$(hostname)":                                  "a:1: …no shell expands",
	"--cluster-cidr=10.1.0.0":                                "a:1: cluster-cidr takes address ranges",
	"--service-cidr=10.1.0.0/16,10.2.0.0/16":                 "a:1: …one range for each IP family",
	"--flannel-backend=ipsec":                                "a:1: …wireguard-native",
	"--egress-selector-mode=pods":                            `a:1: …did you mean "pod"?`,
	"--node-label|node-role.kubernetes.io/worker=true":       "a:2: …is reserved",
	"--kubelet-arg=node-labels=a=1,k8s.io/x=1":               "a:1: …is reserved",
	"--node-label=a=b/c":                                     "a:1: …has a value that makes the kubelet exit",
	"--node-taint=a=b":                                       "a:1: …has no effect",
	"--node-taint=a=b:noschedule":                            `a:1: …"NoSchedule"`,
	"--disable-etcd":                                         "a:1: disable-etcd needs a server",
	"--disable-apiserver|--datastore-endpoint=mysql://h":     "a:1: disable-apiserver cannot go with datastore-endpoint",
	"--cluster-reset":                                        "a:1: cluster-reset would reset the cluster at every start",
	"--cluster-reset-restore-path=/s":                        "a:1: …needs cluster-reset",
	"--config=/elsewhere.yaml":                               "a:1: …write_files does not supply",
	"--debug|" + strings.Repeat("--debug|", 10_000) + "--v=": "longer than the limit",
}

func resolveArgs(args string) *k3s.Config {
	return Config(k3s.Input{Layers: []k3s.Layer{argsLayer("a", strings.Split(args, "|")...)}})
}

func TestAcceptedArgs(t *testing.T) {
	for _, c := range acceptedArgs {
		t.Run(c.args, func(t *testing.T) {
			config := resolveArgs(c.args)
			equal(t, "effective", config.Effective(), c.want)
			wantDiagnostics(t, config.Diagnostics, c.warnings...)
			if err := config.Diagnostics.Err(); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestRefusedArgs(t *testing.T) {
	for args, want := range refusedArgs {
		t.Run(args[:min(len(args), 60)], func(t *testing.T) {
			found := resolveArgs(args).Diagnostics
			if strings.HasPrefix(args, "--no-deploy") {
				found = found[1:]
			}
			wantDiagnostics(t, found, "error: …"+want)
		})
	}
}

// FuzzArgs holds that whatever is accepted reads back the same from its drop-in, and that no input
// gives an empty disable item or a fault without a line.
func FuzzArgs(f *testing.F) {
	for _, c := range acceptedArgs {
		f.Add(c.args)
	}
	for args := range refusedArgs {
		f.Add(args[:min(len(args), 100)])
	}
	f.Fuzz(func(t *testing.T, args string) {
		c := resolveArgs(args)
		for _, d := range c.Diagnostics {
			if d.Line == 0 {
				t.Errorf("no line: %v", d)
			}
		}
		if slices.Contains(c.Values("disable"), "") || len(c.Args) != 1 {
			t.Errorf("disable = %q, args = %q", c.Values("disable"), c.Args)
		}
		files := tree{}
		for _, text := range c.Dropins {
			files["config.yaml"] = text
		}
		again := Config(k3s.Input{Layers: []k3s.Layer{argsLayer("a", string(c.Role))}, Files: onNode(files)})
		equal(t, "settings read back", again.Effective(), c.Effective())
		if _, err := json.Marshal(c.Masked()); err != nil {
			t.Error(err)
		}
	})
}
