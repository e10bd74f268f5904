package k3skeys

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"kiln/k3s"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

// EnvironmentFile holds the variables of logins.
const EnvironmentFile = "/etc/environment"

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// ReadEnvironmentFile takes the variables of a config's own EnvironmentFile.
func (r *Reader) ReadEnvironmentFile(f draft.File) { r.addEnvironment(r.variables(f)) }

// Environment returns the variables that commands get.
func (r *Reader) Environment() map[string]string {
	env := map[string]string{}
	for name, v := range r.environment {
		env[name] = v.Value
	}
	return env
}

// addEnvironment adds variables for k3s, for commands and for logins.
func (r *Reader) addEnvironment(variables []k3s.Pair) {
	r.Part.Layer.Env = append(r.Part.Layer.Env, variables...)
	if r.environment == nil {
		r.environment = map[string]k3s.Pair{}
	}
	for _, v := range variables {
		// Package k3s reports the rest.
		if variableName.MatchString(v.Key) && !strings.ContainsRune(v.Value, 0) {
			r.environment[v.Key] = v
		}
	}
}

// variables reads a file of NAME=value lines, as systemd and sh both take them.
func (r *Reader) variables(f draft.File) []k3s.Pair {
	var variables []k3s.Pair
	for _, line := range unitfile.Lines(draft.PlainText(f.Content)) {
		name, text, ok := strings.Cut(strings.TrimPrefix(line.Text, "export "), "=")
		if name, text = strings.TrimSpace(name), strings.TrimSpace(text); !ok || !variableName.MatchString(name) {
			r.Warnf(f.Place(line.Number), "this line of %s is not NAME=value, and is ignored", f.Path)
			continue
		}
		variables = append(variables, k3s.Pair{Key: name, Value: unitfile.Unquote(text), At: f.Place(line.Number)})
	}
	return variables
}

func (r *Reader) finishEnvironment() {
	config := r.Plan.K3s.Config
	config.Env = withNoProxy(config.Env, config)
	variables := withNoProxy(byName(slices.Collect(maps.Values(r.environment))), config)
	if len(variables) == 0 {
		return
	}
	r.Plan.Environment = map[string]string{}
	text, secret := []byte(unitfile.Header), false
	for _, v := range variables {
		r.Plan.Environment[v.Key] = v.Value
		switch {
		case strings.HasPrefix(v.Key, r.Distribution.EnvPrefix):
			// These are k3s's settings, and would steer a k3s command typed at a login.
		case strings.ContainsAny(v.Value, "'#") || !unitfile.IsLine(strings.TrimRight(v.Value, " ")):
			r.Warnf(v.At, "%s reaches k3s and commands but not logins, "+
				"as %s cannot hold a line break, ' or #", v.Key, EnvironmentFile)
		default:
			// Single quotes read the same to pam_env, systemd and sh.
			text = fmt.Appendf(text, "%s='%s'\n", v.Key, v.Value)
			secret = secret || k3s.MaskVariable(v.Key, v.Value) != v.Value
		}
	}
	if len(text) > len(unitfile.Header) {
		r.Generate(EnvironmentFile, text, variables[0].At).Hide(secret)
	}
}

// withNoProxy returns the variables in order of name, with NO_PROXY added if a proxy is set without it.
func withNoProxy(variables []k3s.Pair, config *k3s.Config) []k3s.Pair {
	proxy := slices.IndexFunc(variables, func(v k3s.Pair) bool {
		return v.Value != "" && (strings.EqualFold(v.Key, "http_proxy") || strings.EqualFold(v.Key, "https_proxy"))
	})
	given := slices.ContainsFunc(variables, func(v k3s.Pair) bool { return strings.EqualFold(v.Key, "no_proxy") })
	if proxy >= 0 && !given {
		for _, name := range []string{"NO_PROXY", "no_proxy"} {
			variables = append(variables, k3s.Pair{Key: name, Value: defaultNoProxy(config), At: variables[proxy].At})
		}
	}
	return byName(variables)
}

func byName(variables []k3s.Pair) []k3s.Pair {
	slices.SortFunc(variables, func(a, b k3s.Pair) int { return cmp.Compare(a.Key, b.Key) })
	return variables
}

// directHosts are not reached through a proxy unless NO_PROXY is given. They hold the nodes, pods
// and services of nearly every cluster.
const directHosts = "localhost,127.0.0.0/8,::1,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,169.254.0.0/16,fc00::/7," +
	".svc,.cluster.local"

var plainHost = regexp.MustCompile(`^[\w.:/-]+$`)

// defaultNoProxy keeps traffic within the cluster away from a proxy.
func defaultNoProxy(config *k3s.Config) string {
	own := config.Addresses()
	if server, err := url.Parse(config.JoinURL()); err == nil {
		own = slices.Insert(own, 0, server.Hostname())
	}
	own = slices.DeleteFunc(own, func(host string) bool { return !plainHost.MatchString(host) })
	return strings.Join(value.Distinct(strings.Split(directHosts, ","), own), ",")
}
