package check

import (
	"slices"

	"kiln/k3s"
	"kiln/k3s/flags"
)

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
func (c checker) checkKubernetesArgs(minor int) {
	// An emulated version unlocks gates.
	emulates := c.passes("emulated-version")
	for _, u := range c.live {
		if off, ok := offSwitch[u.Flag.Name]; ok && !c.Bool(off) {
			// An agent learns from its server whether kube-proxy runs.
			runs := !emulates && (c.Role == k3s.Server || u.Flag.Name != "kube-proxy-arg")
			flags.Kubernetes{Minor: minor, Runs: runs, Found: c.found}.Check(u)
		}
	}
}

// passes reports whether any Kubernetes component is given the argument name.
func (c checker) passes(name string) bool {
	return slices.ContainsFunc(c.live, func(u flags.Use) bool {
		return u.Flag.Passthrough() && flags.ArgName(u.Value) == name
	})
}
