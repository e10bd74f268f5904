//go:build linux

// Package service runs k3s under systemd, and does what has to be done around each start.
package service

import (
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"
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
	"kiln/overlay/node/addons/manifests"
	"kiln/overlay/node/host/accounts"
	"kiln/overlay/node/pods"
	"kiln/overlay/node/supervisor"
)

const (
	// runDir holds the copy of its config that k3s runs from. Its unit names envFile.
	runDir  = layout.RunDir + "/k3s"
	envFile = runDir + "/env"
)

// K3s is the supervisor's Service on a real node.
type K3s struct {
	Image *manifest.Manifest
	// Changed is called, from any goroutine, when Findings or Health may have something new.
	Changed func()
	// FollowNode follows the node's Node object, whenever k3s is up.
	FollowNode func(ctx context.Context, client *kube.Client, name string, server bool) error
	// Hold leaves the components and addons as they were, until Release.
	Hold bool
	// BeforeStart, if it is set, is called while k3s is stopped, and returns more flags for this start.
	BeforeStart func(*k3s.Config) ([]string, error)

	systemd *dbus.Conn
	// stopBackground is nil until k3s has reported ready since its last start.
	stopBackground func()
	stopHurry      context.CancelFunc
	pods           podWatch
	findings
}

// WasStarted reports whether k3s has been started in this boot.
func WasStarted() bool {
	_, err := os.Stat(envFile)
	return err == nil
}

// Start implements supervisor.Service.
func (k *K3s) Start(ctx context.Context, setup *supervisor.Setup) error {
	if setup.Config.Distribution() != k3s.Of(k.Image) {
		return errOtherDistribution
	}
	if err := k.connect(); err != nil {
		return err
	}
	if err := k.stop(ctx); err != nil {
		return err
	}
	if k.pods = (podWatch{}); !WasStarted() {
		if err := pods.Forget("", setup.Config); err != nil {
			return err
		}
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
	faults, err := manifests.Prepare(k.manifestsConfig(setup))
	err = errors.Join(err, guardCredentials("", setup.Config), guardStores("", setup.Config))
	err = errors.Join(err, dropUnpacked("", setup.Config, k.Image), linkPlugins("", setup.Config))
	if err := errors.Join(err, recordLabels("", setup.Config)); err != nil {
		faults.Add(diag.Pos{}, err)
	}
	k.set(func(f *findings) { f.prepared, f.moved, f.labels, f.addons = faults, nil, nil, nil })
	log.Printf("starting %s %s as %s", k3s.Of(k.Image).Name, setup.Config.Role, diag.Printable(setup.NodeName))
	_, err = k.systemd.StartUnitContext(ctx, k.unit(), "replace", nil)
	if err == nil && setup.Config.RunsPolicyController() {
		ctx, k.stopHurry = context.WithCancel(ctx)
		go hurryPolicies(ctx, setup)
	}
	return err
}

// Release brings the components and addons of an image that has passed its trial into force, with no restart.
func (k *K3s) Release(setup *supervisor.Setup) {
	k.Hold = false
	k.pauseBackground()
	faults, err := manifests.Prepare(k.manifestsConfig(setup))
	if err != nil {
		faults.Add(diag.Pos{}, err)
	}
	k.set(func(f *findings) { f.prepared, f.addons = faults, nil })
}

// pauseBackground stops the work around k3s until Health next finds it up.
func (k *K3s) pauseBackground() {
	if k.stopBackground != nil {
		k.stopBackground()
		k.stopBackground = nil
	}
}

func (k *K3s) stop(ctx context.Context) error {
	k.pauseBackground()
	if k.stopHurry != nil {
		k.stopHurry()
	}
	if !WasStarted() {
		return nil
	}
	done := make(chan string, 1)
	if _, err := k.systemd.StopUnitContext(ctx, k.unit(), "replace", done); err != nil {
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
	_ = k.systemd.ResetFailedUnitContext(ctx, k.unit())
	return nil
}

// writeSnapshot writes what the unit starts k3s on, in place of all that the last start had.
func writeSnapshot(root string, setup *supervisor.Setup, flags ...string) error {
	launch := setup.Config.Launch(runDir, setup.NodeName, setup.Registries)
	// systemd splits this at spaces.
	launch.Env["KILN_K3S_ARGS"] = strings.Join(append(launch.Args, flags...), " ")
	old, _ := filepath.Glob(root + runDir + "/*") // the pattern is valid
	var errs []error
	for _, name := range old {
		// WasStarted goes by that file.
		if name != root+envFile {
			errs = append(errs, os.RemoveAll(name))
		}
	}
	for name, text := range launch.Files {
		errs = append(errs, store.Write(root+name, []byte(text), 0o600))
	}
	return errors.Join(append(errs, store.Write(root+envFile, plan.EnvFile(launch.Env), 0o600))...)
}

func (k *K3s) manifestsConfig(setup *supervisor.Setup) manifests.Config {
	return manifests.Config{Image: k.Image, K3s: setup.Config, Hold: k.Hold, MakeVolatile: mountTmpfs}
}

func mountTmpfs(dir string) error {
	if mounted, err := mountinfo.Mounted(dir); mounted || err != nil {
		return err
	}
	return os.NewSyscallError("mount "+dir, syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=0700,size=1m"))
}

// NodeName returns the name of the Node object.
func NodeName(setup *supervisor.Setup) string {
	if id, err := os.ReadFile(setup.Config.NodeIDFile()); err == nil {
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
	shareKubeconfig(setup.Config.Distribution().Kubeconfig())
	_ = guardStores("", setup.Config) // Start has reported a fault that lasts
	if u.Active && k.stopBackground == nil {
		k.stopBackground = k.startBackground(ctx, setup)
	}
	switch {
	case u.Stopped:
		return supervisor.Stopped, nil
	case u.Ended:
		return supervisor.Crashed, nil
	}
	health := supervisor.Healthy
	if setup.Config.Distribution().HasStaticPods() {
		shown, err := mirrors(ctx, setup)
		health = k.pods.health(setup.Config, shown, err)
	}
	if health == supervisor.Healthy && (!u.Active || !kubeletAnswers(ctx, setup.Config)) {
		return supervisor.Starting, nil
	}
	return health, nil
}

// shareKubeconfig makes kubectl work for the login user, who has sudo anyway, and leaves the file at 0600.
func shareKubeconfig(path string) {
	if info, err := os.Lstat(path); err == nil && info.Sys().(*syscall.Stat_t).Uid == 0 {
		_ = os.Lchown(path, accounts.LoginID(), -1) // tried again at the next look
	}
}
