package k3s

import (
	"regexp"
	"slices"
	"strconv"

	"kiln/internal/manifest"
	"kiln/k3s/flags"
)

var minorVersion = regexp.MustCompile(`^[vV]?1\.(\d{1,3})\b`)

// minorOf returns the minor version of an image's Kubernetes, or 0 if that is not known.
func minorOf(image *manifest.Manifest) int {
	if image == nil {
		return 0
	}
	match := minorVersion.FindStringSubmatch(image.K3s.Version)
	if match == nil {
		return 0
	}
	minor, _ := strconv.Atoi(match[1])
	return minor
}

// offSwitch gives, for each flag that reaches a Kubernetes component, the flag that turns that off.
var offSwitch = map[string]string{
	"kube-apiserver-arg":                "disable-apiserver",
	"kube-controller-manager-arg":       "disable-controller-manager",
	"kube-controller-arg":               "disable-controller-manager",
	"kube-cloud-controller-manager-arg": "disable-cloud-controller",
	"kube-cloud-controller-arg":         "disable-cloud-controller",
	"kube-scheduler-arg":                "disable-scheduler",
	"kube-proxy-arg":                    "disable-kube-proxy",
	"kubelet-arg":                       "disable-agent",
}

// checkKubernetesArgs reports what the components of Kubernetes 1.minor would exit on.
func (m *model) checkKubernetesArgs(c *Config, minor int) {
	// An emulated version unlocks gates.
	emulates := m.passes("emulated-version")
	for _, u := range m.live {
		if off, ok := offSwitch[u.Flag.Name]; ok && !c.Bool(off) {
			// An agent learns from its server whether kube-proxy runs.
			runs := !emulates && (m.role == Server || u.Flag.Name != "kube-proxy-arg")
			flags.Kubernetes{Minor: minor, Runs: runs, Found: m.found}.Check(u)
		}
	}
}

// passes reports whether any Kubernetes component is given the argument name.
func (m *model) passes(name string) bool {
	return slices.ContainsFunc(m.live, func(u flags.Use) bool {
		return u.Flag.Passthrough() && argName(u.Value) == name
	})
}
