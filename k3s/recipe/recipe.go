// Package recipe says how k3s, the programs that it runs and its packaged components are compiled
// from Go modules. It holds data only.
package recipe

import (
	_ "embed" // for the main packages below
	"strings"
)

// Version is what the compiled k3s reports.
const Version = kubeVersion + "+k3s-c5b15879"

const (
	kubeVersion = "v1.35.1"
	commit      = "c5b158798933"
)

// Module is a Go module at one version.
type Module struct {
	Path    string
	Version string
	// Sum is the hash of its files, as in go.sum.
	Sum string
}

// Program is a set of main packages that are compiled together.
type Program struct {
	Name string
	// Modules are required by the generated module, which repeats the first one's replace directives.
	Modules []Module
	// Packages are main packages of those modules. Each gives a file named by its last element.
	Packages []string
	// Main is the source of one more main package, which gives a file named Name.
	Main string
	Tags []string
	CGO  bool
	// Cold are patterns of packages in which the program spends no time. They compile faster without inlining.
	Cold []string
	// Vars are string variables for the linker to set, by package path and name.
	Vars map[string]string
	// GoVersionVar is one more, to be set to the version of the Go toolchain.
	GoVersionVar string
	// Data are files and folders of the first module that are kept beside the programs.
	Data []string
	// Minutes is about how long two cores take to compile it for the first time.
	Minutes int `json:"-"`
}

// CompilerFlags returns go build's flags for the compiler. The linker would drop the debugging data anyway.
func (p Program) CompilerFlags() []string {
	flags := []string{"-gcflags=all=-dwarf=false"}
	for _, pattern := range p.Cold {
		flags = append(flags, "-gcflags="+pattern+"=-dwarf=false -l")
	}
	return flags
}

// What K3s keeps of its module.
const (
	ManifestsDir = "manifests"
	ImageList    = "scripts/airgap/image-list.txt"
)

var (
	k3sModule = Module{
		"github.com/k3s-io/k3s", "v1.35.1-0.20260211145931-" + commit, "h1:UN67bsRiANznNwJAbhU6K3WxePAj/Dn+ttG15Z5GUZg=",
	}

	cniModule = Module{
		"github.com/containernetworking/cni", "v1.3.0", "h1:v6EpN8RznAZj9765HhXQrtXgX+ECGebEYEmnuFjskwo=",
	}
	pluginsModule = Module{
		"github.com/containernetworking/plugins", "v1.10.0", "h1:4lwzpgsn5NdIneXrag/EEfKzhNSriJc1zTxZxfdfPLQ=",
	}
	// This is the last release of the CNI plugins that holds flannel's.
	flannelModule = Module{pluginsModule.Path, "v0.9.1", "h1:FD1tADPls2EEi3flPc2OegIY1M9pUa9r2Quag7HMLV8="}

	corednsModule   = Module{"github.com/coredns/coredns", "v1.14.7", "h1:UPDkn4QN+xyNfjz3U5ldgoLszDYpMZEJoy3+ze9au4Q="}
	localPathModule = Module{
		"github.com/rancher/local-path-provisioner", "v0.0.37", "h1:xRGhYXH31HtfbYWA9Qe8zAqCmHuw4dDRZNrDlWe0OQg=",
	}
	metricsModule = Module{"sigs.k8s.io/metrics-server", "v0.8.1", "h1:bOz2z3MUZaAaedp1X/mEc1meYguYhI+2d0l773Cz3aI="}
)

var (
	//go:embed mains/pause.go.txt
	pauseMain string
	//go:embed mains/coredns.go.txt
	corednsMain string
)

// generated is code that only sets up a request or a document.
var generated = []string{
	"k8s.io/client-go/applyconfigurations/...", "k8s.io/client-go/informers/...", "k8s.io/client-go/kubernetes/...",
	"k8s.io/.../generated/openapi", "github.com/rancher/wrangler/v3/pkg/generated/...",
}

func k3sTags(more ...string) []string {
	const tags = "ctrd apparmor seccomp netgo osusergo providerless urfave_cli_no_docs sqlite_omit_load_extension"
	// For kustomize's Go plugins, which the official static k3s cannot load either, the linker would keep and export
	// every symbol.
	return append(strings.Fields(tags+" kustomize_disable_go_plugin_support"), more...)
}

// K3s returns k3s itself, whose file is named server. With the tag no_stage it holds no manifests.
func K3s() Program {
	vars := containerdVars()
	vars[k3sModule.Path+"/pkg/version.Version"] = Version
	vars[k3sModule.Path+"/pkg/version.GitCommit"] = commit[:8]
	vars["sigs.k8s.io/cri-tools/pkg/version.Version"] = "v1.35.0-k3s2"
	const helm = "github.com/k3s-io/helm-controller"
	vars[helm+"/pkg/controllers/chart.DefaultJobImage"] = "rancher/klipper-helm:v0.9.14-build20260210"
	for _, pkg := range []string{"k8s.io/client-go/pkg/version", "k8s.io/component-base/version"} {
		vars[pkg+".gitVersion"] = Version
		vars[pkg+".gitCommit"] = commit
		vars[pkg+".gitTreeState"] = "clean"
		vars[pkg+".gitMajor"] = "1"
		vars[pkg+".gitMinor"] = strings.Split(kubeVersion, ".")[1]
	}
	return Program{
		Name: "k3s", Modules: []Module{k3sModule}, Packages: []string{k3sModule.Path + "/cmd/server"},
		Tags: k3sTags("no_stage"), CGO: true, Vars: vars, Data: []string{ManifestsDir, ImageList}, Minutes: 15,
		GoVersionVar: k3sModule.Path + "/pkg/version.UpstreamGolang", Cold: generated,
	}
}

func containerdVars() map[string]string {
	return map[string]string{
		"github.com/containerd/containerd/v2/version.Version": "v2.1.5-k3s1",
		"github.com/containerd/containerd/v2/version.Package": "github.com/k3s-io/containerd/v2",
	}
}

// Tools returns the programs that k3s looks for on its PATH and that Debian does not supply.
func Tools(flannel bool) []Program {
	plugins := pluginsModule.Path + "/plugins/"
	tools := []Program{
		{
			Name: "containerd-shim", Modules: []Module{k3sModule}, Tags: k3sTags(), Vars: containerdVars(),
			Packages: []string{"github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2"},
		},
		{
			Name: "cni-plugins", Modules: []Module{pluginsModule},
			Packages: []string{
				plugins + "main/bridge", plugins + "main/loopback", plugins + "ipam/host-local",
				plugins + "meta/portmap", plugins + "meta/bandwidth",
			},
			Vars: map[string]string{pluginsModule.Path + "/pkg/utils/buildversion.BuildVersion": pluginsModule.Version},
		},
	}
	if flannel {
		// With the CNI library of its own day, the plugin refuses k3s's config version.
		tools = append(tools, Program{
			Name: "cni-flannel", Modules: []Module{flannelModule, cniModule}, Packages: []string{plugins + "meta/flannel"},
		})
	}
	return tools
}
