//go:build linux

package service

import (
	"context"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"kiln/k3s"
	"kiln/overlay/node/supervisor"
)

// LastError implements supervisor.Service.
func (*K3s) LastError(ctx context.Context, setup *supervisor.Setup) string {
	// The usage text that follows a bad flag runs to hundreds of lines.
	return withRemedy(lastError(readJournal(ctx, 1000), setup.Config), NodeName(setup))
}

// JoinError implements supervisor.Service.
func (*K3s) JoinError(ctx context.Context, setup *supervisor.Setup) string {
	// k3s repeats its complaint every few seconds, for as long as that holds.
	return withRemedy(joinError(readJournal(ctx, 10), setup.Config), NodeName(setup))
}

func readJournal(ctx context.Context, lines int) string {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	args := []string{"--boot", "--unit", unit, "--lines=" + strconv.Itoa(lines), "--output=cat"}
	journal, _ := exec.CommandContext(ctx, "journalctl", args...).Output() // with no log, the cause is not known
	return string(journal)
}

var (
	lastWords  = regexp.MustCompile(`(?:level=fatal msg="|Shutdown request received: |^Error: |^panic: |^F\d{4} [^\]]*\] )(.*?)"?$`)
	turnedAway = regexp.MustCompile(`(?:Failed to validate connection to cluster at \S+ |server is not ready: )(.*?)"?$`)
	// nameTaken matches k3s's words for a name whose node password or etcd member is another's.
	nameTaken = regexp.MustCompile(`Node password rejected|duplicate node name found`)
	// strangers matches etcd's words for a peer that trusts another authority.
	strangers = regexp.MustCompile(`rejected connection on peer endpoint.*remote error: tls: bad certificate`)
	// localPort differs at each try, and would make each a new report.
	localPort = regexp.MustCompile(`(127\.0\.0\.1|\[::1\]):\d+->`)
	// credentials matches a URL's login and k3s's secure tokens, whatever setting they came from.
	credentials = regexp.MustCompile(`[^\s/:]+:[^\s/]+@|K10[0-9a-f]{64}\S*`)
	// assignments matches such as k3os.token=x on the kernel's command line.
	assignments = regexp.MustCompile(`(?i)((?:token|passw(?:or)?d|passphrase|secret|psk)=)(?:"[^"\n]*"|[^\s"]+)`)
)

func lastError(journal string, config *k3s.Config) string {
	return lastMatch(journal, lastWords, config)
}

func joinError(journal string, config *k3s.Config) string {
	if config.Value("server") == "" && strangers.MatchString(journal) {
		return "it has started a cluster of its own, and another cluster takes it for a member; if it was one, before " +
			"a reset or a new flash, set server to another server's URL on the config partition and run: kiln-node reset"
	}
	return lastMatch(journal, turnedAway, config)
}

// withRemedy replaces k3s's advice to pick another name, which would leave the old node in the cluster.
func withRemedy(message, name string) string {
	if !nameTaken.MatchString(message) {
		return message
	}
	return "the cluster already has a node of this name; if that was this machine, before a reset or a new flash, " +
		"run on a server: kubectl delete node " + name
}

func lastMatch(journal string, kind *regexp.Regexp, config *k3s.Config) string {
	for _, line := range slices.Backward(strings.Split(journal, "\n")) {
		match := kind.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		message := strings.NewReplacer(`\"`, `"`, `\\`, `\`).Replace(localPort.ReplaceAllString(match[1], ""))
		runes := []rune(Scrubber(nil, config)(message))
		return string(runes[:min(len(runes), 300)])
	}
	return ""
}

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
