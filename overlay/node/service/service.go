//go:build linux

// Package service runs k3s under systemd, and does what has to be done around each start.
package service

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/moby/sys/mountinfo"

	"kiln/internal/diag"
	"kiln/internal/kube"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/internal/store"
	"kiln/k3s"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/host"
	"kiln/overlay/node/seed"
	"kiln/overlay/node/supervisor"
)

const (
	// runDir holds the copy of its config that k3s runs from. k3s.service names envFile.
	runDir  = layout.RunDir + "/k3s"
	envFile = runDir + "/env"

	kubeletHealth = "http://127.0.0.1:10248/healthz"
)

// K3s is the supervisor's Service on a real node.
type K3s struct {
	Image *manifest.Manifest
	// Changed is called, from any goroutine, when Findings or Health may have something new.
	Changed func()
	// Attend follows the node's Node object, whenever k3s is up.
	Attend func(ctx context.Context, client *kube.Client, name string, server bool) error
	// Hold leaves the components and addons as they were, until Release.
	Hold bool
	// BeforeStart, if it is set, is called while k3s is stopped, and returns more flags for this start.
	BeforeStart func(*k3s.Config) ([]string, error)

	systemd *dbus.Conn
	// stopTending is nil until k3s has reported ready since its last start.
	stopTending func()
	findings
}

// WasStarted reports whether k3s has been started in this boot.
func WasStarted() bool {
	_, err := os.Stat(envFile)
	return err == nil
}

// Start implements supervisor.Service.
func (k *K3s) Start(ctx context.Context, setup *supervisor.Setup) error {
	if err := k.connect(); err != nil {
		return err
	}
	if err := k.stop(ctx); err != nil {
		return err
	}
	var flags []string
	if k.BeforeStart != nil {
		var err error
		if flags, err = k.BeforeStart(setup.Config); err != nil {
			return err
		}
	}
	if err := writeSnapshot("", setup, flags...); err != nil {
		return err
	}
	faults, err := seed.Prepare(k.seedConfig(setup))
	data := setup.Config.DataDir()
	err = errors.Join(err, dropUnpacked("", data, k.Image), linkPlugins("", data))
	if err := errors.Join(err, noteMarks("", setup.Config)); err != nil {
		faults.Add(diag.Pos{}, err)
	}
	k.set(func(f *findings) { f.prepared, f.moved, f.marks, f.addons = faults, nil, nil, nil })
	log.Printf("starting k3s %s as %s", setup.Config.Role, diag.Printable(setup.NodeName))
	_, err = k.systemd.StartUnitContext(ctx, unit, "replace", nil)
	return err
}

// Release brings the components and addons of an image that has passed its trial into force, with no restart.
func (k *K3s) Release(setup *supervisor.Setup) {
	k.Hold = false
	k.pauseTending()
	faults, err := seed.Prepare(k.seedConfig(setup))
	if err != nil {
		faults.Add(diag.Pos{}, err)
	}
	k.set(func(f *findings) { f.prepared, f.addons = faults, nil })
}

// pauseTending stops the work around k3s until Health next finds it up.
func (k *K3s) pauseTending() {
	if k.stopTending != nil {
		k.stopTending()
		k.stopTending = nil
	}
}

func (k *K3s) stop(ctx context.Context) error {
	k.pauseTending()
	if !WasStarted() {
		return nil
	}
	done := make(chan string, 1)
	if _, err := k.systemd.StopUnitContext(ctx, unit, "replace", done); err != nil {
		return err
	}
	select {
	case <-done:
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(2 * time.Minute):
		return errors.New("it does not stop")
	}
	// This zeroes the count of restarts. It fails if systemd has already forgotten the unit, and the count with it.
	_ = k.systemd.ResetFailedUnitContext(ctx, unit)
	return nil
}

// writeSnapshot writes what k3s.service starts k3s on.
func writeSnapshot(root string, setup *supervisor.Setup, flags ...string) error {
	config := setup.Config
	env := map[string]string{"PATH": searchPath(config.DataDir())}
	for _, pair := range config.Env {
		env[pair.Key] = pair.Value
	}
	env["K3S_CONFIG_FILE"] = runDir + "/config.yaml"
	env["K3S_NODE_NAME"] = setup.NodeName
	// systemd splits this at spaces, and the words are a role and flags that kiln made.
	env["KILN_K3S_ARGS"] = strings.Join(slices.Concat(config.Args, flags), " ")
	dropins := map[string]string{}
	if _, elsewhere := config.Settings["private-registry"]; !elsewhere {
		dropins["registries.yaml"] = "private-registry: " + runDir + "/registries.yaml\n"
	}
	files := map[string]string{"config.yaml": string(config.Flat())}
	if len(setup.Registries) > 0 {
		files["registries.yaml"] = string(setup.Registries)
	}
	return errors.Join(
		store.Mirror(root+runDir, "*.yaml", files, 0o600),
		store.Mirror(root+runDir+"/config.yaml.d", "*", dropins, 0o600),
		store.Write(root+envFile, plan.EnvFile(env), 0o600),
	)
}

func (k *K3s) seedConfig(setup *supervisor.Setup) seed.Config {
	return seed.Config{
		Manifest:     k.Image,
		Server:       setup.Config.Role == k3s.Server,
		NodeName:     NodeName(setup),
		DataDir:      setup.Config.DataDir(),
		Settings:     setup.Config.Effective(),
		Hold:         k.Hold,
		Written:      setup.Config.Manifests,
		MakeVolatile: mountTmpfs,
	}
}

func mountTmpfs(dir string) error {
	if mounted, err := mountinfo.Mounted(dir); mounted || err != nil {
		return err
	}
	return os.NewSyscallError("mount "+dir, syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=0700,size=1m"))
}

// NodeName returns the name of the Node object.
func NodeName(setup *supervisor.Setup) string {
	if id, err := os.ReadFile("/etc/rancher/node/id"); err == nil && setup.Config.Bool("with-node-id") {
		return setup.NodeName + "-" + strings.TrimSpace(string(id))
	}
	return setup.NodeName
}

// Health implements supervisor.Service.
func (k *K3s) Health(ctx context.Context, setup *supervisor.Setup) (supervisor.Health, error) {
	u, err := k.Unit(ctx)
	if err != nil {
		return 0, err
	}
	shareKubeconfig()
	if u.Active && k.stopTending == nil {
		k.stopTending = k.tend(ctx, setup)
	}
	switch {
	case u.Stopped:
		return supervisor.Stopped, nil
	case u.Active && kubeletAnswers(ctx, setup.Config):
		return supervisor.Healthy, nil
	case u.Ended:
		return supervisor.Crashed, nil
	}
	return supervisor.Starting, nil
}

// kubeletAnswers matters because a server reports ready before it has started its kubelet.
func kubeletAnswers(ctx context.Context, config *k3s.Config) bool {
	moved := slices.ContainsFunc(config.Values("kubelet-arg"), func(arg string) bool { return strings.Contains(arg, "healthz-") })
	if moved || config.Bool("disable-agent") {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, kubeletHealth, nil)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// shareKubeconfig makes kubectl work for the login user, who has sudo anyway, and leaves the file at 0600.
func shareKubeconfig() {
	const path = k3s.ConfigDir + "/k3s.yaml"
	if info, err := os.Lstat(path); err == nil && info.Sys().(*syscall.Stat_t).Uid == 0 {
		_ = os.Lchown(path, host.LoginID(), -1) // tried again at the next look
	}
}

// dropUnpacked removes what the release launcher of another k3s version unpacked, as k3s never does.
func dropUnpacked(root, dataDir string, image *manifest.Manifest) error {
	stamp, version := root+layout.StateDir+"/k3s-version", image.K3s.Source+" "+image.K3s.Version+"\n"
	if old, _ := os.ReadFile(stamp); string(old) == version {
		return nil
	}
	dir := root + dataDir + "/data/"
	var errs []error
	entries, _ := os.ReadDir(dir) // absent unless a launcher has run
	for _, entry := range entries {
		name := strings.TrimSuffix(entry.Name(), "-tmp")
		if name == "current" || name == "previous" || len(name) == 64 && strings.Trim(name, "0123456789abcdef") == "" {
			errs = append(errs, os.RemoveAll(dir+entry.Name()))
		}
	}
	// Plugins that others have installed here are regular files.
	entries, _ = os.ReadDir(dir + "cni")
	for _, entry := range entries {
		if entry.Type() == os.ModeSymlink {
			errs = append(errs, os.Remove(dir+"cni/"+entry.Name()))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return store.Write(stamp, []byte(version), 0o644)
}
