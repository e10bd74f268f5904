package config

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"kiln/k3s"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

const environmentFile = "/etc/environment"

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// readEnvironment reads variables for k3s, for commands and for logins.
func (t *translator) readEnvironment(v value.Value) { t.addEnvironment(pairs(v)) }

func (t *translator) addEnvironment(variables []k3s.Pair) {
	t.part.layer.Env = append(t.part.layer.Env, variables...)
	if t.host.environment == nil {
		t.host.environment = map[string]k3s.Pair{}
	}
	for _, v := range variables {
		// Package k3s reports the rest.
		if variableName.MatchString(v.Key) && !strings.ContainsRune(v.Value, 0) {
			t.host.environment[v.Key] = v
		}
	}
}

// variables reads a file of NAME=value lines, as systemd and sh both take them.
func (t *translator) variables(f file) []k3s.Pair {
	var variables []k3s.Pair
	for _, line := range unitfile.Lines(plainText(f.Content)) {
		name, text, ok := strings.Cut(strings.TrimPrefix(line.Text, "export "), "=")
		if name, text = strings.TrimSpace(name), strings.TrimSpace(text); !ok || !variableName.MatchString(name) {
			t.report.Warnf(f.place(line.Number), "this line of %s is not NAME=value, and is ignored", f.Path)
			continue
		}
		variables = append(variables, k3s.Pair{Key: name, Value: unitfile.Unquote(text), At: f.place(line.Number)})
	}
	return variables
}

func (t *translator) finishEnvironment() {
	config := t.plan.K3s.Config
	config.Env = withNoProxy(config.Env, config)
	variables := withNoProxy(byName(slices.Collect(maps.Values(t.host.environment))), config)
	if len(variables) == 0 {
		return
	}
	t.plan.Environment = map[string]string{}
	text, secret := []byte(unitfile.Header), false
	for _, v := range variables {
		t.plan.Environment[v.Key] = v.Value
		switch {
		case strings.HasPrefix(v.Key, "K3S_"):
			// These are k3s's settings, and would steer a k3s command typed at a login.
		case strings.ContainsAny(v.Value, "'#") || !unitfile.IsLine(strings.TrimRight(v.Value, " ")):
			t.report.Warnf(v.At, "%s reaches k3s and commands but not logins, as %s cannot hold a line break, ' or #", v.Key, environmentFile)
		default:
			// Single quotes read the same to pam_env, systemd and sh.
			text = fmt.Appendf(text, "%s='%s'\n", v.Key, v.Value)
			secret = secret || k3s.MaskVariable(v.Key, v.Value) != v.Value
		}
	}
	if len(text) > len(unitfile.Header) {
		t.generate(environmentFile, text, variables[0].At).hide(secret)
	}
}

// withNoProxy returns the variables in order of name, with NO_PROXY added if a proxy is set without it.
func withNoProxy(variables []k3s.Pair, config *k3s.Config) []k3s.Pair {
	proxy := slices.IndexFunc(variables, func(v k3s.Pair) bool {
		return v.Value != "" && (strings.EqualFold(v.Key, "http_proxy") || strings.EqualFold(v.Key, "https_proxy"))
	})
	if proxy >= 0 && !slices.ContainsFunc(variables, func(v k3s.Pair) bool { return strings.EqualFold(v.Key, "no_proxy") }) {
		hosts, at := defaultNoProxy(config), variables[proxy].At
		variables = append(variables, k3s.Pair{Key: "NO_PROXY", Value: hosts, At: at}, k3s.Pair{Key: "no_proxy", Value: hosts, At: at})
	}
	return byName(variables)
}

func byName(variables []k3s.Pair) []k3s.Pair {
	slices.SortFunc(variables, func(a, b k3s.Pair) int { return cmp.Compare(a.Key, b.Key) })
	return variables
}
