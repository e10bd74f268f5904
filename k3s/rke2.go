package k3s

import "kiln/k3s/flags"

// RKE2 describes RKE2, which embeds k3s. Its components are HelmCharts.
var RKE2 = &Distribution{
	Name:               flags.RKE2,
	ConfigDir:          "/etc/rancher/rke2",
	DataDir:            "/var/lib/rancher/rke2",
	NodeDir:            K3s.NodeDir,
	BinDir:             "/usr/lib/rke2/bin",
	ContainerdSocket:   K3s.ContainerdSocket,
	PodMounts:          K3s.PodMounts,
	Unit:               "rke2.service",
	RoleUnits:          map[string]Role{"rke2-server.service": Server, "rke2-agent.service": Agent},
	APIPort:            6443,
	JoinPort:           9345,
	FixedAPIPort:       true,
	EtcdByDefault:      true,
	EnvPrefix:          "RKE2_",
	NodeArgsAnnotation: "rke2.io/node-args",
	PinLabel:           "io.cattle.rke2.pinned",
	Components:         rke2Catalogue,
	AlwaysDisabled:     []string{"coredns"},
	Defaults: map[string]string{
		"config": "/etc/rancher/rke2/config.yaml", "private-registry": "/etc/rancher/rke2/registries.yaml",
		"data-dir": "/var/lib/rancher/rke2", "secrets-encryption": "true",
	},
	StaticPods: []string{
		"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "cloud-controller-manager", "kube-proxy",
	},
	RuntimeImage:    "rke2-runtime",
	ChartAnnotation: "rke2.cattle.io/inject-cluster-config",
	InlineCharts:    true,
	// A profile runs etcd as this user. The sysctls that cis demands are those of every node.
	Users: "u etcd - \"etcd of RKE2\"\n",
	Release: Release{
		Repository: "rancher/rke2", Channels: "https://update.rke2.io", Installer: "get.rke2.io", Suffix: "rke2r",
		Archives: true, OldestMinor: 31,
	},
}

// The flags that choose among RKE2's components.
const (
	cniFlag     = "cni"
	ingressFlag = "ingress-controller"
	cloudFlag   = "cloud-provider-name"
)

const cniPlugins = "hardened-cni-plugins"

var rke2Catalogue = []Component{
	// RKE2 wants multus named first.
	{
		Name: "rke2-multus", Manifests: []string{"rke2-multus.yaml"}, Archive: "multus",
		Choice: Choice{Flag: cniFlag, Value: "multus"},
		Images: []string{"hardened-multus-*", "hardened-whereabouts", "mirrored-library-busybox", cniPlugins},
	},
	{
		Name: "rke2-canal", Manifests: []string{"rke2-canal.yaml"}, Archive: "canal",
		Choice: Choice{Flag: cniFlag, Value: "canal", Sole: true}, Images: []string{"hardened-calico", "hardened-flannel"},
	},
	{
		Name: "rke2-calico", Manifests: []string{"rke2-calico-crd.yaml", "rke2-calico.yaml"}, Archive: "calico",
		Choice: Choice{Flag: cniFlag, Value: "calico", Sole: true}, Images: []string{"mirrored-calico-*"},
	},
	{
		Name: "rke2-cilium", Manifests: []string{"rke2-cilium.yaml"}, Archive: "cilium",
		Choice: Choice{Flag: cniFlag, Value: "cilium", Sole: true}, Images: []string{"mirrored-cilium-*", cniPlugins},
	},
	{
		Name: rke2Flannel, Manifests: []string{"rke2-flannel.yaml"}, Archive: "flannel",
		Choice: Choice{Flag: cniFlag, Value: "flannel", Sole: true}, Images: []string{"hardened-flannel", cniPlugins},
	},
	{
		Name: "rke2-coredns", Manifests: []string{"rke2-coredns.yaml"},
		Images: []string{"hardened-coredns", "hardened-cluster-autoscaler", "hardened-dns-node-cache"},
	},
	{
		Name: "rke2-traefik", Manifests: []string{"rke2-traefik-crd.yaml", "rke2-traefik.yaml"}, Archive: "traefik",
		Choice: Choice{Flag: ingressFlag, Value: "traefik"}, Images: []string{"hardened-traefik", "mirrored-library-traefik"},
		PodLabel: [2]string{"app.kubernetes.io/name", "rke2-traefik"},
	},
	{
		Name: "rke2-ingress-nginx", Manifests: []string{"rke2-ingress-nginx.yaml"}, Archive: "ingress-nginx",
		Choice: Choice{Flag: ingressFlag, Value: "ingress-nginx"},
		Images: []string{"nginx-ingress-controller", "*kube-webhook-certgen"},
	},
	{
		Name: "rke2-metrics-server", Manifests: []string{"rke2-metrics-server.yaml"},
		Images:   []string{"hardened-k8s-metrics-server", "hardened-addon-resizer"},
		PodLabel: [2]string{"app.kubernetes.io/name", "rke2-metrics-server"},
	},
	{
		Name: "rke2-snapshot-controller", Images: []string{"*-snapshot-controller", "*-snapshot-validation-webhook"},
		Manifests: []string{
			"rke2-snapshot-controller-crd.yaml", "rke2-snapshot-controller.yaml", "rke2-snapshot-validation-webhook.yaml",
		},
	},
	{Name: "rke2-runtimeclasses", Manifests: []string{"rke2-runtimeclasses.yaml"}},
	{
		Name: "rke2-security-responder", Manifests: []string{"rke2-security-responder.yaml"},
		Images: []string{"rke2-security-responder"},
	},
	{Name: "servicelb", Choice: Choice{Flag: "enable-servicelb", Value: "true"}, Images: []string{"klipper-lb"}},
	// The images of these three are in their own archives alone.
	{
		Name: "rancher-vsphere", Manifests: []string{"rancher-vsphere-cpi.yaml", "rancher-vsphere-csi.yaml"},
		Archive: "vsphere", Choice: Choice{Flag: cloudFlag, Value: "rancher-vsphere", Sole: true},
	},
	{
		Name: "harvester", Manifests: []string{"harvester-cloud-provider.yaml", "harvester-csi-driver.yaml"},
		Archive: "harvester", Choice: Choice{Flag: cloudFlag, Value: "harvester", Sole: true},
	},
	{
		Name: "ovirt", Manifests: []string{"rke2-ovirt-csi-driver.yaml"},
		Archive: "ovirt", Choice: Choice{Flag: cloudFlag, Value: "ovirt", Sole: true},
	},
}

// rke2Flannel is the one CNI of RKE2's that enforces no NetworkPolicy.
const rke2Flannel = "rke2-flannel"
