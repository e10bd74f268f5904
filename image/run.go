package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"kiln/cluster/lab"
	"kiln/cluster/vm"
	"kiln/image/disk"
	"kiln/internal/progress"
	"kiln/k3s"
)

// RunOptions say what to boot, and in what machines. Zero values choose defaults.
type RunOptions struct {
	// Image is a raw image. It is never written to.
	Image string
	// Config is a cloud-config file.
	Config string
	// Dir keeps the VMs' disks from run to run. Without it they are thrown away.
	Dir string
	// Nodes counts the VMs: one server, and agents that join it.
	Nodes int
	// Offline cuts the VMs off from everything but each other and the forwarded ports.
	Offline          bool
	MemoryMiB, CPUs  int
	DiskSize         int64
	SSHPort, APIPort int
	// Progress receives progress and warnings.
	Progress io.Writer
	// Ready is called once the VMs can be used.
	Ready func(Access)
}

// Access names the files that reach running VMs.
type Access struct {
	// SSHConfig names the nodes node1, node2 and so on.
	SSHConfig string
	// Kubeconfig is empty if the config makes the VM an agent.
	Kubeconfig string
}

const defaultDiskSize = 20 << 30

// Run boots an image in QEMU, and shuts it down when ctx ends.
func Run(ctx context.Context, o RunOptions) error {
	report := progress.New(o.Progress)
	options, server, err := o.labOptions(report)
	if err != nil {
		return err
	}
	if o.Dir == "" {
		if options.Dir, err = scratchDir(); err != nil {
			return err
		}
		defer os.RemoveAll(options.Dir)
	}
	vms, err := lab.Start(options)
	if err != nil {
		return err
	}
	report.Printf("Booting %s with %s; consoles are logged under %s", o.Image,
		cmp.Or(vm.Accelerator(options.Machine.Arch), "emulation, which takes a few minutes"), options.Dir)

	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return vms.Watch(running) })
	group.Go(func() error { return o.announce(running, vms, server) })
	if err = group.Wait(); ctx.Err() != nil || errors.Is(err, lab.ErrPoweredOff) {
		err = nil
	}
	report.Printf("Shutting down")
	return cmp.Or(err, vms.Stop())
}

// labOptions checks the image and config, and says whether the first VM will be a server.
func (o RunOptions) labOptions(report *progress.Reporter) (_ lab.Options, server bool, _ error) {
	options := lab.Options{Image: o.Image, Nodes: cmp.Or(o.Nodes, 1), DiskSize: cmp.Or(o.DiskSize, defaultDiskSize), Progress: report}
	if options.Nodes < 1 || options.Nodes > lab.MaxNodes {
		return options, false, fmt.Errorf("cannot run %d nodes; ask for 1 to %d", o.Nodes, lab.MaxNodes)
	}
	built, err := disk.Open(o.Image)
	if err != nil {
		return options, false, err
	}
	defer built.Close()
	options.RootHash = built.RootHash
	options.Machine = vm.Options{
		Arch: built.Manifest.Arch, MemoryMiB: o.MemoryMiB, CPUs: o.CPUs,
		Offline: o.Offline, SSHPort: o.SSHPort, APIPort: o.APIPort,
	}
	config, translation, err := readConfig(o.Config, built)
	if err == nil {
		err = warnOrFail(translation.Diagnostics, report)
	}
	if err != nil {
		return options, false, err
	}
	options.Config = config
	options.Dir, err = filepath.Abs(o.Dir)
	return options, options.Nodes > 1 || translation.K3s.Role != k3s.Agent, err
}

func (o RunOptions) announce(ctx context.Context, vms *lab.Lab, server bool) error {
	if err := vms.WaitSSH(ctx); err != nil {
		return err
	}
	access := Access{SSHConfig: vms.SSHConfig()}
	if server {
		vms.Progress.Printf("SSH is up: ssh -F %s node1", access.SSHConfig)
		if err := vms.WaitReady(ctx); err != nil {
			return err
		}
		access.Kubeconfig = vms.Kubeconfig()
	}
	if o.Ready != nil {
		o.Ready(access)
	}
	return nil
}

// scratchDir avoids the temporary folder, which is often too small for a VM's disk.
func scratchDir() (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w; name a folder for the VM with --dir", err)
	}
	if err := os.MkdirAll(base, 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(base, "kiln-run-")
}
