package config

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/yamldoc"
	"kiln/k3s"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

func readSetting(v value.Value, setting *k3s.Value) {
	if text := v.Text(); text != "" {
		*setting = k3s.Value{Text: text, At: v.At}
	}
}

func (t *translator) readArgs(v value.Value) {
	for _, item := range v.AllItems() {
		arg := k3s.Value{At: item.At}
		if item.Clean(func() { arg.Text = item.Text() }) {
			t.part.layer.Args = append(t.part.layer.Args, arg)
		}
	}
}

func (t *translator) readTaints(v value.Value) {
	for _, item := range v.Items() {
		t.part.layer.Taints = append(t.part.layer.Taints, k3s.Value{Text: item.Text(), At: item.At})
	}
}

// readK3sConfig joins the mappings of one part, which package k3s reads.
func (t *translator) readK3sConfig(v value.Value) {
	layer := &t.part.layer
	if !v.IsMap() {
		if !v.IsEmpty() {
			v.Errorf("must be a set of `key: value` lines, with no | before them; flags with dashes go in k3s.args")
		}
		return
	}
	if layer.Config == nil {
		layer.Config = &yaml.Node{Kind: yaml.MappingNode, Line: v.At.Line}
	}
	for _, entry := range v.Entries() {
		if entry.IsScalar() {
			entry.Text() // reports text that YAML took for a tag
		}
	}
	for _, field := range yamldoc.Fields(v.Node) {
		layer.Config.Content = append(layer.Config.Content, field.Key, field.Value)
	}
}

// pairs reads a map, or a list of NAME=value items or of small maps.
func pairs(v value.Value) []k3s.Pair {
	var list []k3s.Pair
	for _, item := range v.Items() {
		if item.IsMap() {
			for _, entry := range item.Entries() {
				list = append(list, k3s.Pair{Key: entry.Key, Value: entry.Text(), At: entry.At})
			}
			continue
		}
		key, text, ok := strings.Cut(item.Text(), "=")
		if !ok || !v.IsList() && strings.ContainsAny(text, " \n") {
			item.Errorf("must be `name: value` lines, with a space after each colon")
			continue
		}
		list = append(list, k3s.Pair{Key: key, Value: text, At: item.At})
	}
	return list
}

func (t *translator) readK3sEnv(v value.Value) {
	t.part.layer.Env = append(t.part.layer.Env, pairs(v)...)
}

func (t *translator) finishK3s(onDisk []k3s.File) {
	// An edited file is the config's own, so it goes when the config drops it.
	input := k3s.Input{Image: t.image, Files: slices.DeleteFunc(slices.Clone(onDisk), func(f k3s.File) bool { return f.Edit != nil })}
	for _, p := range t.parts {
		if l := p.layer; l.Config != nil || len(l.Args)+len(l.Labels)+len(l.Taints)+len(l.Env) > 0 || l.Role.Text+l.ServerURL.Text+l.Token.Text != "" {
			input.Layers = append(input.Layers, l)
		}
	}
	for _, f := range t.files.written() {
		switch i := slices.IndexFunc(onDisk, func(old k3s.File) bool { return old.Path == f.Path }); {
		case i < 0:
		case f.Append:
			// Until the node has added the text, the file on disk lacks it.
			f.Content, f.verbatim = append([]byte(strings.TrimSuffix(string(onDisk[i].Data), string(f.Content))), f.Content...), false
		case onDisk[i].Edit != nil:
			f.Content, f.verbatim = onDisk[i].Edit(f.Content), false
		}
		input.Files = append(input.Files, k3s.File{Path: f.Path, Data: f.Content, At: f.contentAt, Verbatim: f.verbatim})
	}
	config := k3s.Resolve(input)
	faults := t.k3sFaults(config, input)
	t.report.Add(faults...)
	t.plan.K3s = plan.K3s{Config: config, Input: input, Broken: t.plan.K3s.Broken || faults.Err() != nil}
	t.warnOfPlaceholders(config)
	t.finishRegistries(cmp.Or(config.Value("private-registry"), registriesFile))
	t.finishEnvironment()
}

// directHosts are not reached through a proxy unless NO_PROXY is given. They hold the nodes, pods
// and services of nearly every cluster.
const directHosts = "localhost,127.0.0.0/8,::1,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,169.254.0.0/16,fc00::/7,.svc,.cluster.local"

var plainHost = regexp.MustCompile(`^[\w.:/-]+$`)

// defaultNoProxy keeps traffic within the cluster away from a proxy.
func defaultNoProxy(config *k3s.Config) string {
	var own []string
	if server, err := url.Parse(config.Value("server")); err == nil {
		own = append(own, server.Hostname())
	}
	for _, name := range []string{"cluster-cidr", "service-cidr", "node-ip"} {
		if _, set := config.Settings[name]; set {
			own = append(own, config.Values(name)...)
		}
	}
	own = slices.DeleteFunc(own, func(host string) bool { return !plainHost.MatchString(host) })
	return strings.Join(value.Distinct(strings.Split(directHosts, ","), own), ",")
}
