package k3s

import "slices"

// Component is a part of k3s that an image holds only if its spec lists it.
type Component struct {
	Name string
	// Flag is the boolean flag that turns the component off. If it is empty, --disable=Name does.
	Flag string
	// Manifests are its files, relative to k3s's manifests folder.
	Manifests []string
	// Images are the last path elements of its official images' repositories, past and present.
	Images []string
	// PodLabel is a label of its pods, as key and value, if they keep nothing of worth in an emptyDir.
	PodLabel [2]string
	// Needs are the components that it cannot work without.
	Needs []string
	// SinceMinor is the first Kubernetes 1.x release of k3s that has it, or 0 for all.
	SinceMinor int
}

const networkPolicy = "network-policy"

// NetworkPolicySetting turns the enforcing of policies off. It is for messages.
const NetworkPolicySetting = "disable-" + networkPolicy

var catalogue = []Component{
	{
		Name: "coredns", Manifests: []string{"coredns.yaml"}, Images: []string{"mirrored-coredns-coredns", "coredns-coredns"},
	},
	{
		Name: "local-storage", Manifests: []string{"local-storage.yaml"},
		Images: []string{"local-path-provisioner", "mirrored-library-busybox", "library-busybox"},
	},
	{
		Name: "metrics-server", Images: []string{"mirrored-metrics-server", "metrics-server"},
		PodLabel: [2]string{"k8s-app", "metrics-server"},
		Manifests: []string{
			"metrics-server/aggregated-metrics-reader.yaml", "metrics-server/auth-delegator.yaml",
			"metrics-server/auth-reader.yaml", "metrics-server/metrics-apiservice.yaml",
			"metrics-server/metrics-server-deployment.yaml", "metrics-server/metrics-server-service.yaml",
			"metrics-server/resource-reader.yaml",
		},
	},
	{
		Name: "traefik", Manifests: []string{"traefik.yaml"}, Needs: []string{"helm-controller"},
		Images:   []string{"mirrored-library-traefik", "library-traefik"},
		PodLabel: [2]string{"app.kubernetes.io/name", "traefik"},
	},
	{Name: "servicelb", Images: []string{"klipper-lb"}},
	{Name: "runtimes", Manifests: []string{"runtimes.yaml"}},
	{Name: networkPolicy, Flag: NetworkPolicySetting},
	{Name: "helm-controller", Flag: "disable-helm-controller", Images: []string{"klipper-helm"}},
	{
		Name: "gateway-api-crd", Manifests: []string{"gateway-api-crd.yaml"}, Needs: []string{"helm-controller"},
		SinceMinor: 37,
	},
}

// ComponentNames returns the names of its components.
func (d *Distribution) ComponentNames() []string {
	names := make([]string, len(d.Components))
	for i, c := range d.Components {
		names[i] = c.Name
	}
	return names
}

// Included returns the components of the given names.
func (d *Distribution) Included(names []string) []Component {
	return slices.DeleteFunc(slices.Clone(d.Components), func(c Component) bool { return !slices.Contains(names, c.Name) })
}

// Omitted returns the components that an image with the given ones leaves out.
func (d *Distribution) Omitted(names []string) []Component {
	return slices.DeleteFunc(slices.Clone(d.Components), func(c Component) bool { return slices.Contains(names, c.Name) })
}

// WithDefaults adds to a spec's components the one that is on unless config turns it off: flannel
// enforces no NetworkPolicy, and a policy that is accepted and ignored is an open door.
func (d *Distribution) WithDefaults(components []string, flannel string) []string {
	if EnforcesNetworkPolicy(components, flannel) || !slices.Contains(d.ComponentNames(), networkPolicy) {
		return components
	}
	return append(slices.Clone(components), networkPolicy)
}

// EnforcesNetworkPolicy reports whether k3s enforces policies, or leaves them to another CNI.
func EnforcesNetworkPolicy(components []string, flannel string) bool {
	return flannel == "none" || slices.Contains(components, networkPolicy)
}

// IsDisposable reports whether a pod is one of the distribution's own, which loses nothing with its emptyDir.
func (d *Distribution) IsDisposable(namespace string, labels map[string]string) bool {
	owns := func(c Component) bool { return c.PodLabel[0] != "" && labels[c.PodLabel[0]] == c.PodLabel[1] }
	return labels[HelmJobLabel] != "" || namespace == "kube-system" && slices.ContainsFunc(d.Components, owns)
}
