package config

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
	"kiln/k3s"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

// sign is something unread without which a node might start a cluster instead of joining one.
type sign struct {
	at   diag.Pos
	what string
	// inText says that it is in a command or a file, which may also be about other nodes.
	inText bool
	// pending says that it is in a command that writes k3s's own config, which the node then reads.
	pending bool
	// off says that it turns off Kairos's server.
	off bool
}

const maxSigns = 100

var (
	joinCommand = regexp.MustCompile(`\bK3S_URL["']?\s*[=:]\s*["']?[^\s"']|\bk3s["']?\s+["']?agent\b|\bk3s-agent\b|` +
		`\b(k3sup|kubeadm|microk8s)\s+join\b|\brke2-agent\b|INSTALL_(RKE2_TYPE|K3S_EXEC)=["']?agent\b|` +
		`\s-s\s+-{0,2}\s*agent\b|system-agent-install\.sh|\bk0s install worker\b`)
	serverFlag    = regexp.MustCompile(`--server[= ]["']?https://`)
	serverSetting = regexp.MustCompile(`(^|[\s"'{,]|\\n)server(_url)?"?:\s*["']?(https://|\$)`)
	serverPort    = regexp.MustCompile(`:(6443|9345)\b`)
	// remark is a comment or a message.
	remark = regexp.MustCompile(`^(#|'?(echo|printf)\b[^>|;&]*$)|>\s*/etc/motd$`)
	// asClient is a line that names a server in order to use its API.
	asClient = regexp.MustCompile(`\bkubectl\b|k3s\.yaml|//127\.0\.0\.1`)
	// kubernetesFile is a manifest or a kubeconfig.
	kubernetesFile = regexp.MustCompile(`(?m)^"?(apiVersion|clusters)"?:`)

	agentWord = regexp.MustCompile(`(?i)^(k3s )?agent( .*)?$`)
	joinWord  = regexp.MustCompile(`(?i)^(server[_-]?url|K3S_URL|(k3s )?agent( .*)?|--server\b.*)$`)
	joinKey   = regexp.MustCompile(`(?i)^(server[_-]?url|K3S_URL|k3s[_-]?(agent|worker)s?|network_token)($|[:= ])`)
	joinNames = []string{"server_url", "server", "k3s_url", "url"}
	sections  = []string{"k3os", "k3s", "k3s-agent", "k3s_args", "args", "role", "config", "environment"}
)

func (t *translator) addSign(s sign) {
	if len(t.signs) < maxSigns {
		t.signs = append(t.signs, s)
	}
}

// searchKey looks for a sign in a key that is ignored.
func (t *translator) searchKey(v value.Value) {
	isURL := v.IsScalar() && strings.HasPrefix(v.Node.Value, "https://") &&
		(diag.Suggest(v.Key, joinNames) != "" || serverPort.MatchString(v.Node.Value))
	nearSection := diag.Suggest(v.Key, sections) != "" && mentions(v.Node, joinWord)
	if isURL || nearSection || fieldJoins(v.Key, v.Node) {
		t.addSign(sign{at: v.At, what: v.Path})
	}
}

// fieldJoins reports whether a key, or anything under it, names a cluster to join.
func fieldJoins(key string, n *yaml.Node) bool {
	_, glued := value.Stem(key)
	if filled := n.Value != "" || len(n.Content) > 0; joinKey.MatchString(key) && (filled || glued) {
		return true
	}
	if n.Kind == yaml.ScalarNode {
		line, _ := joinLine(key + ": " + n.Value)
		return line > 0
	}
	if n.Kind == yaml.SequenceNode {
		return slices.ContainsFunc(n.Content, func(item *yaml.Node) bool { return fieldJoins("", item) })
	}
	return slices.ContainsFunc(yamldoc.Fields(n), func(f yamldoc.Field) bool { return fieldJoins(f.Key.Value, f.Value) })
}

// joinLine returns the number of the first line of text that joins a cluster, or 0, and whether
// that line is a setting for k3s's own config.
func joinLine(text string) (number int, setting bool) {
	ofK3s := strings.Contains(text, k3s.ConfigFile)
	for line := range strings.Lines(text) {
		number++
		// The patterns are slow on large files.
		if !slices.ContainsFunc([]string{"server", "K3S_URL", "agent", "join", "k0s"}, func(word string) bool {
			return strings.Contains(line, word)
		}) {
			continue
		}
		line = strings.TrimSpace(line[:min(len(line), 4096)])
		switch {
		case remark.MatchString(line):
		case joinCommand.MatchString(line):
			return number, false
		case asClient.MatchString(line):
		case serverFlag.MatchString(line):
			return number, false
		case serverSetting.MatchString(line) && (ofK3s || serverPort.MatchString(line)):
			return number, ofK3s
		}
	}
	return 0, false
}

// searchText looks for a sign in a command, a file or another text that kiln does not read.
func (t *translator) searchText(text, what string, place func(line int) diag.Pos) {
	if line, setting := joinLine(text); line > 0 {
		t.addSign(sign{at: place(line), what: what, inText: true, pending: setting})
	}
}

// searchFiles looks at the files under write_files, less those that k3s or Kubernetes reads.
func (t *translator) searchFiles() {
	for _, f := range t.files.written() {
		text := plainText(f.Content)
		isScript := strings.HasPrefix(text, "#!")
		read := f.Path == k3s.ConfigFile || plan.Within(f.Path, k3s.DropinDir) && strings.HasSuffix(f.Path, ".yaml")
		read = read || !isScript && kubernetesFile.MatchString(text[:min(len(text), 4096)])
		if read || strings.Contains(f.Path, "motd") {
			continue
		}
		if !isScript && strings.Contains(f.Path, "/rancher/") {
			// Beside k3s's own files, a server needs no telling port.
			text = strings.ReplaceAll(text, "https://", "https://:6443/")
		}
		t.searchText(text, f.Path, f.place)
	}
}

// k3sFaults returns what is amiss with config, but not that an agent lacks the server which a command will give it.
func (t *translator) k3sFaults(config *k3s.Config, input k3s.Input) diag.List {
	pending := slices.ContainsFunc(t.signs, func(s sign) bool { return s.pending })
	if !pending || config.Role != k3s.Agent || config.Value("server") != "" {
		return config.Diagnostics
	}
	standIn := k3s.Layer{File: "a command", ServerURL: k3s.Value{Text: "https://server:6443"}, Token: k3s.Value{Text: "-"}}
	input.Layers = append([]k3s.Layer{standIn}, input.Layers...)
	return k3s.Resolve(input).Diagnostics
}

// finishJoin holds k3s back if it would start a cluster, and something unread says that it should not.
func (t *translator) finishJoin() {
	config := t.plan.K3s.Config
	if config.Value("server") != "" {
		return
	}
	t.searchFiles()
	// The owner may say outright that this node is the first.
	order, firstFrom := t.order(), 0
	for i, p := range t.parts {
		if strings.EqualFold(p.layer.Role.Text, string(k3s.Server)) {
			firstFrom = i + 1
		}
	}
	ownStore := config.Bool("cluster-init") || config.Value("datastore-endpoint") != ""
	for _, s := range t.signs {
		switch {
		case config.Role == k3s.Agent && !s.pending:
			continue
		case s.off:
			t.holdK3s(s.at, "%s asks for no server, but a node always runs k3s; "+
				"remove it, or name a server to join", s.what)
		case !s.inText:
			t.holdK3s(s.at, "%s looks meant to join a cluster, and without it this node would start one of its own; "+
				"mend or remove it", s.what)
		case t.plan.K3s.Broken || ownStore:
			continue
		case s.pending:
			t.report.Warnf(s.at, "%s names a server in k3s's own config, so k3s waits until that is written", s.what)
			t.plan.K3s.Broken = true
		case firstFrom >= order[s.at.File]:
			t.report.Warnf(s.at, "%s looks meant to join a cluster, but this node starts one, as k3s.role is server "+
				"and there is no k3s.server_url", s.what)
		default:
			t.holdK3s(s.at, "%s looks meant to join a cluster in a way that kiln does not read; set k3s.server_url "+
				"and k3s.token, or `k3s: {role: server}` if this node is to start one", s.what)
		}
		if t.plan.K3s.Broken {
			return
		}
	}
}
