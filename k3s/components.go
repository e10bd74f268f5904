// Package k3s holds what kiln knows about k3s: its components, its flags and how it reads its config.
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
	// Needs are the components that it cannot work without.
	Needs []string
	// SinceMinor is the first Kubernetes 1.x release of k3s that has it, or 0 for all.
	SinceMinor int
}

const networkPolicy = "network-policy"

var catalogue = []Component{
	{Name: "coredns", Manifests: []string{"coredns.yaml"}, Images: []string{"mirrored-coredns-coredns", "coredns-coredns"}},
	{
		Name: "local-storage", Manifests: []string{"local-storage.yaml"},
		Images: []string{"local-path-provisioner", "mirrored-library-busybox", "library-busybox"},
	},
	{
		Name: "metrics-server", Images: []string{"mirrored-metrics-server", "metrics-server"},
		Manifests: []string{
			"metrics-server/aggregated-metrics-reader.yaml", "metrics-server/auth-delegator.yaml",
			"metrics-server/auth-reader.yaml", "metrics-server/metrics-apiservice.yaml",
			"metrics-server/metrics-server-deployment.yaml", "metrics-server/metrics-server-service.yaml",
			"metrics-server/resource-reader.yaml",
		},
	},
	{
		Name: "traefik", Manifests: []string{"traefik.yaml"}, Needs: []string{"helm-controller"},
		Images: []string{"mirrored-library-traefik", "library-traefik"},
	},
	{Name: "servicelb", Images: []string{"klipper-lb"}},
	{Name: "runtimes", Manifests: []string{"runtimes.yaml"}},
	{Name: networkPolicy, Flag: "disable-network-policy"},
	{Name: "helm-controller", Flag: "disable-helm-controller", Images: []string{"klipper-helm"}},
	{Name: "gateway-api-crd", Manifests: []string{"gateway-api-crd.yaml"}, Needs: []string{"helm-controller"}, SinceMinor: 37},
}

// Components returns the catalogue.
func Components() []Component { return slices.Clone(catalogue) }

// ComponentNames returns the names in the catalogue.
func ComponentNames() []string {
	names := make([]string, len(catalogue))
	for i, c := range catalogue {
		names[i] = c.Name
	}
	return names
}

// WithDefaults adds to a spec's components the one that is on unless config turns it off: flannel
// enforces no NetworkPolicy, and a policy that is accepted and ignored is an open door.
func WithDefaults(components []string, flannel string) []string {
	if EnforcesNetworkPolicy(components, flannel) {
		return components
	}
	return append(slices.Clone(components), networkPolicy)
}

// EnforcesNetworkPolicy reports whether k3s enforces policies, or leaves them to another CNI.
func EnforcesNetworkPolicy(components []string, flannel string) bool {
	return flannel == "none" || slices.Contains(components, networkPolicy)
}

// Omitted returns the components that an image with the given ones leaves out.
func Omitted(included []string) []Component {
	return slices.DeleteFunc(Components(), func(c Component) bool { return slices.Contains(included, c.Name) })
}
