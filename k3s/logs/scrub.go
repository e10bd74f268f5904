package logs

import (
	"regexp"
	"slices"
	"strings"

	"kiln/k3s"
)

var (
	// credentials matches a URL's login and k3s's secure tokens, whatever setting they came from.
	credentials = regexp.MustCompile(`[^\s/:]+:[^\s/]+@|K10[0-9a-f]{64}\S*`)
	// assignments matches such as k3os.token=x on the kernel's command line.
	assignments = regexp.MustCompile(`(?i)((?:token|passw(?:or)?d|passphrase|secret|psk)=)(?:"[^"\n]*"|[^\s"]+)`)
)

// Scrubber returns a function that masks the known secrets, those of the configs, and whatever looks like one.
func Scrubber(known []string, configs ...*k3s.Config) func(string) string {
	for _, config := range configs {
		if config != nil {
			known = append(known, secrets(config)...)
		}
	}
	slices.SortFunc(known, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range known {
		if secret != "" {
			pairs = append(pairs, secret, "***")
		}
	}
	replacer := strings.NewReplacer(pairs...)
	return func(text string) string {
		text = credentials.ReplaceAllString(replacer.Replace(text), "***")
		return k3s.MaskURLs(assignments.ReplaceAllString(text, "$1***"))
	}
}

// secrets returns the values that a masked config hides.
func secrets(config *k3s.Config) []string {
	var hidden []string
	masked := config.Masked()
	shown := masked.Effective()
	for name, values := range config.Effective() {
		for _, value := range values {
			if !slices.Contains(shown[name], value) {
				_, argument, _ := strings.Cut(value, "=")
				hidden = append(hidden, value, argument)
			}
		}
	}
	for _, pair := range config.Env {
		// A value such as "2" is no secret, and would be replaced everywhere.
		if len(pair.Value) >= 4 && !slices.Contains(masked.Env, pair) {
			hidden = append(hidden, pair.Value)
		}
	}
	return hidden
}
