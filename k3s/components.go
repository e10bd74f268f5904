package k3s

import (
	"path"
	"slices"
)

// Component is a part of k3s that an image holds only if its spec lists it.
type Component struct {
	Name string
	// Flag is the boolean flag that turns the component off. If it is empty, --disable=Name does.
	Flag string
	// Choice, if it has a flag, must hold too.
	Choice Choice
	// Manifests are its files, relative to k3s's manifests folder.
	Manifests []string
	// Images are the last path elements of its official images' repositories, past and present, as patterns.
	Images []string
	// Archive names the archive of a release that has its images, unless they are with the core's.
	Archive string
	// PodLabel is a label of its pods, as key and value, if they keep nothing of worth in an emptyDir.
	PodLabel [2]string
	// Needs are the components that it cannot work without.
	Needs []string
	// SinceMinor is the first Kubernetes 1.x release of k3s that has it, or 0 for all.
	SinceMinor int
}

const networkPolicy = "network-policy"

// RunsPolicyController reports whether the node enforces NetworkPolicy with k3s's own controller.
func (c *Config) RunsPolicyController() bool {
	return c.RunsKubelet() && c.Distribution().offers(networkPolicy) && !slices.Contains(c.Disabled, networkPolicy)
}

// PolicyRemedy says why no NetworkPolicy is enforced and what to do, for where none is.
func (d *Distribution) PolicyRemedy() string {
	if !d.offers(networkPolicy) {
		return "the CNI is flannel; choose another"
	}
	return "network-policy is turned off; remove disable-network-policy from the config"
}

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
	{Name: networkPolicy, Flag: "disable-" + networkPolicy},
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
	if d.EnforcesNetworkPolicy(components, flannel) || !d.offers(networkPolicy) {
		return components
	}
	return append(slices.Clone(components), networkPolicy)
}

// EnforcesNetworkPolicy reports whether k3s enforces policies, or leaves them to another CNI.
func (d *Distribution) EnforcesNetworkPolicy(components []string, flannel string) bool {
	if !d.offers(networkPolicy) {
		return !slices.Contains(components, rke2Flannel)
	}
	return flannel == "none" || slices.Contains(components, networkPolicy)
}

func (d *Distribution) offers(component string) bool {
	return slices.Contains(d.ComponentNames(), component)
}

// RunsHelm reports whether an image with the given components installs HelmChart objects.
func (d *Distribution) RunsHelm(components []string) bool {
	return !d.offers("helm-controller") || slices.Contains(components, "helm-controller")
}

// HasNetwork reports whether an image with the given components and flannel gives pods a network.
func (d *Distribution) HasNetwork(components []string, flannel string) bool {
	isCNI := func(c Component) bool { return c.Choice.Flag == cniFlag && c.Choice.Sole }
	return len(d.FlannelBackends) > 0 && flannel != "none" || slices.ContainsFunc(d.Included(components), isCNI)
}

// ComponentName returns the name of the component that users also know without the distribution's name before it.
func (d *Distribution) ComponentName(name string) string {
	if long := string(d.Name) + "-" + name; d.offers(long) {
		return long
	}
	return name
}

// Owns reports whether an image is one of the component's, by the last path element of its repository.
func (c Component) Owns(image string) bool {
	return slices.ContainsFunc(c.Images, func(pattern string) bool {
		matches, _ := path.Match(pattern, image) // the patterns are valid
		return matches
	})
}

// IsDisposable reports whether a pod is one of the distribution's own, which loses nothing with its emptyDir.
func (d *Distribution) IsDisposable(namespace string, labels map[string]string) bool {
	owns := func(c Component) bool { return c.PodLabel[0] != "" && labels[c.PodLabel[0]] == c.PodLabel[1] }
	return labels[HelmJobLabel] != "" || namespace == "kube-system" && slices.ContainsFunc(d.Components, owns)
}
