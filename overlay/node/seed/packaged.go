package seed

import (
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/k3s"
)

const (
	defaultServiceCIDR   = "10.43.0.0/16"
	defaultServiceCIDRv6 = "fd00:43::/112"
	// dnsOffset is the place of the cluster's DNS address in each service range.
	dnsOffset = 10
)

// packagedFiles lists k3s's own manifests: all that the catalogue knows, whether this image has
// them or not, and any more that the image holds.
func (c Config) packagedFiles() ([]file, error) {
	var files []file
	add := func(path, component string) {
		if !slices.ContainsFunc(files, func(f file) bool { return f.Path == path }) {
			files = append(files, file{Path: path, Mode: manifest.ModeApply, Component: component})
		}
	}
	for _, component := range k3s.Components() {
		for _, path := range component.Manifests {
			add(path, component.Name)
		}
	}
	for _, name := range []string{"ccm", "rolebindings"} {
		add(name+".yaml", name)
	}
	err := fs.WalkDir(os.DirFS(c.inImage(layout.PackagedDir)), ".", func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			top, _, _ := strings.Cut(path, "/")
			add(path, addonName(top))
		}
		return err
	})
	return files, unlessMissing(err)
}

// stagesItself reports whether the k3s binary writes its packaged manifests.
func (c Config) stagesItself() bool {
	_, err := os.Stat(c.inImage(layout.PackagedDir))
	return err != nil
}

// isComponent tells those of the catalogue from k3s's own roles, which every image has.
func isComponent(name string) bool { return slices.Contains(k3s.ComponentNames(), name) }

func (c Config) omits(component string) bool {
	return isComponent(component) && !slices.Contains(c.Manifest.Components, component)
}

var placeholder = regexp.MustCompile(`%\{[A-Z_]+\}%`)

// fill replaces placeholders as k3s does. Like k3s it leaves the others, which its Helm jobs fill.
func (c Config) fill(template []byte) ([]byte, error) {
	dns, err := c.clusterDNS()
	if err != nil {
		return nil, err
	}
	registry := c.setting("system-default-registry", "")
	values := map[string]string{
		"CLUSTER_DNS":                 dns[0],
		"CLUSTER_DNS_LIST":            "[" + strings.Join(dns, ",") + "]",
		"CLUSTER_DNS_IPFAMILYPOLICY":  "SingleStack",
		"CLUSTER_DOMAIN":              c.setting("cluster-domain", "cluster.local"),
		"DEFAULT_LOCAL_STORAGE_PATH":  c.setting("default-local-storage-path", filepath.Join(c.DataDir, "storage")),
		"SYSTEM_DEFAULT_REGISTRY":     "",
		"SYSTEM_DEFAULT_REGISTRY_RAW": registry,
		"PREFERRED_ADDRESS_TYPES":     "InternalIP,ExternalIP,Hostname",
	}
	if len(dns) > 1 {
		values["CLUSTER_DNS_IPFAMILYPOLICY"] = "RequireDualStack"
	}
	if registry != "" {
		values["SYSTEM_DEFAULT_REGISTRY"] = registry + "/"
	}
	if c.isOn("flannel-external-ip") {
		values["PREFERRED_ADDRESS_TYPES"] = "ExternalIP,InternalIP,Hostname"
	}
	filled := placeholder.ReplaceAllFunc(template, func(match []byte) []byte {
		name := string(match[2 : len(match)-2])
		value, known := values[name]
		if !known {
			return match
		}
		if strings.ContainsAny(value, "\"\\\r\n") {
			err = fmt.Errorf("the k3s setting behind %s holds a quote, a backslash or a line break; remove it", name)
		}
		return []byte(value)
	})
	return filled, err
}

// clusterDNS returns at least one address.
func (c Config) clusterDNS() ([]string, error) {
	var addresses []string
	for _, item := range c.items("cluster-dns") {
		address, err := netip.ParseAddr(item)
		if err != nil {
			return nil, fmt.Errorf("cluster-dns %q is not an IP address", item)
		}
		addresses = append(addresses, address.String())
	}
	if len(addresses) > 0 {
		return addresses, nil
	}
	for _, item := range c.serviceCIDRs() {
		prefix, err := netip.ParsePrefix(item)
		if err != nil {
			return nil, fmt.Errorf("service-cidr %q is not a range such as %s", item, defaultServiceCIDR)
		}
		address := prefix.Masked().Addr()
		for range dnsOffset {
			address = address.Next()
		}
		addresses = append(addresses, address.String())
	}
	return addresses, nil
}

// serviceCIDRs follows k3s, whose default has the family of the node's first address.
func (c Config) serviceCIDRs() []string {
	if ranges := c.items("service-cidr"); len(ranges) > 0 {
		return ranges
	}
	if addresses := c.items("node-ip"); len(addresses) > 0 && strings.Contains(addresses[0], ":") {
		return []string{defaultServiceCIDRv6}
	}
	return []string{defaultServiceCIDR}
}
