//go:build linux

package node

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"

	"kiln/internal/layout"
	"kiln/k3s"
	"kiln/overlay/node/daemon"
	"kiln/overlay/node/host"
	"kiln/overlay/node/service"
)

// bundled lists each file of a bundle and the command that prints it. None prints a config file or a key.
var bundled = [][2]string{
	{"status.json", layout.NodeProgram + " status --json"},
	{"explain.txt", layout.NodeProgram + " explain"},
	{"manifest.json", "cat " + layout.ManifestFile},
	{"boot.json", "cat " + layout.BootFile},
	{"upgrade.json", "cat " + layout.StateDir + "/upgrade.json"},
	{"journal.txt", "journalctl --boot=0 --lines=20000 --output=short-iso"},
	{"journal-previous.txt", "journalctl --boot=-1 --lines=20000 --output=short-iso"},
	{"units.txt", "systemctl list-units --no-pager --type=service,mount"},
	{"network.txt", "networkctl status --all --no-pager --lines=0"},
	{"disks.txt", "lsblk --output NAME,SIZE,PARTLABEL,FSTYPE,FSUSE%,MOUNTPOINT"},
	{"memory.txt", "cat /proc/meminfo"},
	{"cluster.txt", layout.K3sBinDir + "/k3s kubectl get nodes,pods --all-namespaces --output=wide --request-timeout=20s"},
}

// Bundle writes logs and state, with the secrets that the node knows masked, to a .tar.gz file.
func Bundle(ctx context.Context, file string) error {
	m, err := openMachine()
	if err != nil {
		return err
	}
	wanted, _ := daemon.Config(false) // a node that has none has no secret of it to log
	configs, known := []*k3s.Config{wanted}, m.network().Secrets()
	if m.setup != nil {
		configs, known = append(configs, m.setup.Config), append(known, service.Tokens(m.setup.Config)...)
	}
	scrub := service.Scrubber(known, configs...)
	var packed strings.Builder
	if err := writeBundle(&packed, func(command string) string { return scrub(output(ctx, command)) }); err != nil || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	if err := atomicwriter.WriteFile(file, []byte(packed.String()), 0o600); err != nil {
		return err
	}
	if os.Getenv("SUDO_USER") == layout.LoginUser {
		return os.Lchown(file, host.LoginID(), -1) // so that scp can fetch it
	}
	return nil
}

func writeBundle(w io.Writer, collect func(command string) string) error {
	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	for _, item := range bundled {
		text := collect(item[1])
		if err := archive.WriteHeader(&tar.Header{Name: "kiln-bundle/" + item[0], Size: int64(len(text)), Mode: 0o600, ModTime: time.Now()}); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, text); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

// output returns what a command prints. On a broken node its failure is worth having too.
func output(ctx context.Context, command string) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	words := strings.Fields(command)
	out, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput()
	if err != nil {
		return fmt.Sprintf("%s\n%s: %v\n", out, command, err)
	}
	return string(out)
}
