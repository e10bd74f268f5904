// Package lab boots an image as one or more VMs, and gives their owner the means to reach them.
package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"kiln/cluster/vm"
	"kiln/image/disk/nocloud"
	"kiln/internal/gitignore"
	"kiln/internal/progress"
)

// shutdownTimeout allows for pods that are slow to stop under emulation.
const shutdownTimeout = 3 * time.Minute

// ownFiles are all that a lab puts in its folder, which may also hold files of the user's.
var ownFiles = []string{
	"/id_ed25519", "/token", "/kubeconfig", "/ssh_config", "/known_hosts*", "/root-hash", "/lock", "/node[0-9]*/",
}

// Options describe the VMs.
type Options struct {
	// Dir holds the VMs' disks, and the files that reach them.
	Dir      string
	Image    string
	RootHash string
	// Config is the user's cloud-config, or nil.
	Config   []byte
	Nodes    int
	DiskSize int64
	// Machine is the model of every VM. Its ports are those of the first.
	Machine  vm.Options
	Progress *progress.Reporter
}

// Lab is a set of running VMs.
type Lab struct {
	Options
	key      vm.Key
	machines []*vm.Machine
	lock     *flock.Flock
}

// Start boots the VMs, on the disks of an earlier run if Dir holds them.
func Start(o Options) (_ *Lab, err error) {
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return nil, err
	}
	if err := gitignore.Add(o.Dir, ownFiles...); err != nil {
		return nil, err
	}
	l := &Lab{Options: o, lock: flock.New(filepath.Join(o.Dir, "lock"))}
	if free, err := l.lock.TryLock(); err != nil {
		return nil, err
	} else if !free {
		return nil, fmt.Errorf("another `kiln run` is using %s; stop it, or name another folder", o.Dir)
	}
	defer func() {
		if err != nil {
			l.Kill()
		}
	}()
	if hash, err := l.remember("root-hash", o.RootHash); err != nil {
		return nil, err
	} else if hash != o.RootHash {
		return nil, fmt.Errorf("the disks in %s were made from another image; delete that folder to start afresh, or name another", o.Dir)
	}
	if l.key, err = vm.LoadKey(l.keyFile()); err != nil {
		return nil, err
	}
	token, err := l.remember("token", rand.Text())
	if err != nil {
		return nil, err
	}
	links, err := newLinks(o.Nodes)
	if err != nil {
		return nil, err
	}
	for i := range o.Nodes {
		if err := l.startNode(i, token, links.args(i)); err != nil {
			return nil, err
		}
	}
	return l, l.writeSSHConfig()
}

// remember returns the value that Dir holds under a name, which is fresh on the first run.
func (l *Lab) remember(name, fresh string) (string, error) {
	file := filepath.Join(l.Dir, name)
	kept, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return fresh, writePrivate(file, []byte(fresh+"\n"))
	}
	return strings.TrimSpace(string(kept)), err
}

func (l *Lab) startNode(i int, token string, args []string) error {
	o := l.Machine
	o.Dir, o.Args = filepath.Join(l.Dir, nodeName(i)), args
	o.Disk, o.Seed = filepath.Join(o.Dir, "disk.qcow2"), filepath.Join(o.Dir, "seed.iso")
	if i > 0 {
		o.SSHPort, o.APIPort = 0, 0
	}
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return err
	}
	if _, err := os.Stat(o.Disk); err != nil {
		if err := vm.CreateDisk(o.Disk, l.Image, l.DiskSize); err != nil {
			return err
		}
	}
	if err := nocloud.Write(o.Seed, l.seedFiles(i, token)); err != nil {
		return err
	}
	machine, err := vm.Start(o)
	if err != nil {
		return err
	}
	l.machines = append(l.machines, machine)
	return nil
}

// Watch passes on what the nodes say of themselves on their consoles, until one goes off or ctx ends.
func (l *Lab) Watch(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for i, machine := range l.machines {
		group.Go(func() error { return l.watch(ctx, nodeName(i), machine) })
	}
	return group.Wait()
}

// Stop shuts the VMs down as their power buttons would.
func (l *Lab) Stop() error {
	defer l.Kill()
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	var group errgroup.Group
	for _, machine := range l.machines {
		group.Go(func() error { return machine.PowerOff(ctx) })
	}
	return group.Wait()
}

// Kill cuts the VMs' power.
func (l *Lab) Kill() {
	for _, machine := range l.machines {
		machine.Kill()
	}
	_ = l.lock.Close() // the process's end releases it anyway
}
