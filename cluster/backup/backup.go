// Package backup fetches a cluster's state from a server, and restores it to all nodes.
package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"filippo.io/age"

	"kiln/cluster/desk"
	"kiln/cluster/remote"
	"kiln/internal/backup"
	"kiln/internal/layout"
	"kiln/internal/progress"
)

// Cluster is a cluster, as backups see it.
type Cluster struct {
	*desk.Cluster
	// Keys are an owner's.
	Keys     []age.Identity
	Progress *progress.Reporter
}

// kilnNode runs kiln-node on a node, and passes on its warnings.
func (c Cluster) kilnNode(ctx context.Context, n *desk.Node, stdin io.Reader, stdout io.Writer, args ...string) error {
	var said strings.Builder
	script := layout.NodeProgram + " " + shellescape.QuoteCommand(args)
	err := n.Conn.Run(ctx, remote.Command{Script: script, Stdin: stdin, Stdout: stdout, Stderr: &said})
	var faults []string
	for line := range strings.SplitSeq(said.String(), "\n") {
		if fault, ok := strings.CutPrefix(line, "kiln-node: "); ok {
			faults = append(faults, fault)
		} else if warning, ok := strings.CutPrefix(line, "warning: "); ok {
			c.Progress.Warnf("%s: %s", n.Name, warning)
		}
	}
	if exit, ok := errors.AsType[*remote.ExitError](err); ok && len(faults) > 0 {
		if exit.Said = strings.Join(faults, "\n"+n.Name+": "); strings.HasPrefix(exit.Said, "unknown command") {
			exit.Said = "its image is older than backups; upgrade it first"
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", n.Name, err)
	}
	return nil
}

// Fetch writes a backup from the first server that gives a sound one to a file, and returns its path.
// Without a name, the file is named after the cluster and the time.
func (c Cluster) Fetch(ctx context.Context, file string, noQuorum bool) (string, error) {
	args := []string{"backup", "--output=-"}
	// An owner who has left the file gets no new backup, although the secrets follow only at the next apply.
	owners := c.File.Owners
	if len(owners) == 0 {
		owners = c.Secrets.Owners
	}
	for _, owner := range owners {
		args = append(args, "--recipient="+strings.TrimSpace(owner))
	}
	if noQuorum {
		args = append(args, "--no-quorum")
	}
	dir, name := backup.Place(file)
	var faults []error
	for _, n := range c.Servers() {
		var fault error
		path, err := backup.Save(dir, c.File.Name, func(part *os.File) (string, error) {
			var d backup.Description
			d, fault = c.fetch(ctx, n, part, args)
			return cmp.Or(name, d.FileName(c.File.Name)), fault
		})
		if fault == nil {
			for _, skipped := range faults {
				c.Progress.Warnf("%v", skipped)
			}
			return path, err
		}
		faults = append(faults, fault)
	}
	return "", cmp.Or(ctx.Err(), errors.Join(faults...))
}

func (c Cluster) fetch(ctx context.Context, n *desk.Node, to *os.File, args []string) (backup.Description, error) {
	defer c.Progress.Start("fetching a backup from "+n.Name, 0).End()
	if err := c.kilnNode(ctx, n, nil, to, args...); err != nil {
		return backup.Description{}, err
	}
	d, err := backup.Read(fromStart(to), c.Keys, nil)
	if err != nil {
		return d, fmt.Errorf("%s: %w", n.Name, err)
	}
	return d, nil
}

func fromStart(file io.ReaderAt) io.Reader { return io.NewSectionReader(file, 0, 1<<62) }
