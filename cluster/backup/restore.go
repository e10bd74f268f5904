package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"kiln/cluster/desk"
	"kiln/cluster/remote"
	"kiln/internal/backup"
	"kiln/k3s"
)

// Request says what to restore.
type Request struct {
	File string
	// Without names nodes that are left alone.
	Without []string
	// Confirm is told the plan, once the backup and all nodes have been checked.
	Confirm func(plan string) error
}

// restore is one under way. The first server takes the backup, and the others join it.
type restore struct {
	Cluster
	archive         *os.File
	first           *desk.Node
	servers, agents []*desk.Node
	unit            string
}

// Restore takes the cluster back to a backup. Each node keeps what it held, so it can be run again after a cut.
func (c Cluster) Restore(ctx context.Context, request Request) error {
	r := restore{Cluster: c}
	err := r.choose(request.Without)
	if err != nil {
		return err
	}
	if r.archive, err = os.Open(request.File); err != nil {
		return err
	}
	defer r.archive.Close()
	step := c.Progress.Start("checking the backup", 0)
	d, err := backup.Read(fromStart(r.archive), c.Keys, nil)
	if step.End(); err != nil {
		return fmt.Errorf("%s: %w", request.File, err)
	}
	r.unit = k3s.Named(d.Distribution).Unit
	if err := r.check(ctx, request.Without); err != nil {
		return err
	}
	plan := fmt.Sprintf("%s goes back to %s, on %s.", c.File.Name, d, r.first.Name)
	if others := names(r.others()); len(others) > 0 {
		plan += " These join it anew: " + strings.Join(others, ", ") + "."
	}
	if err := request.Confirm(plan); err != nil {
		return err
	}
	if err := r.replace(ctx); err != nil {
		return err
	}
	return r.rejoin(ctx)
}

func (r *restore) choose(without []string) error {
	if _, err := r.Select(without...); err != nil {
		return err
	}
	for _, n := range r.Nodes {
		switch {
		case slices.Contains(without, n.Name):
		case n.IsServer():
			r.servers = append(r.servers, n)
		default:
			r.agents = append(r.agents, n)
		}
	}
	if len(r.servers) == 0 {
		return errors.New("no server is left to restore on")
	}
	r.first, r.servers = r.servers[0], r.servers[1:]
	return nil
}

func (r *restore) others() []*desk.Node { return slices.Concat(r.servers, r.agents) }

func names(nodes []*desk.Node) (all []string) {
	for _, n := range nodes {
		all = append(all, n.Name)
	}
	return all
}

// send decrypts the backup here, so that no node sees the owner's key.
func (r *restore) send(ctx context.Context, stdout io.Writer, flags ...string) error {
	plain, err := backup.Decrypt(fromStart(r.archive), r.Keys)
	if err != nil {
		return err
	}
	return r.kilnNode(ctx, r.first, plain, stdout, slices.Concat([]string{"restore"}, flags, []string{"-"})...)
}

// check asks every node whether it can do its part.
func (r *restore) check(ctx context.Context, without []string) error {
	defer r.Progress.Start("checking the nodes", 0).End()
	nodes := append(r.others(), r.first)
	faults := r.Each(ctx, nodes, func(_ int, n *desk.Node) error {
		if n == r.first {
			return r.send(ctx, nil, "--dry-run")
		}
		return r.kilnNode(ctx, n, nil, nil, "rejoin", "--dry-run")
	})
	var dead []string
	for i, fault := range faults {
		if remote.IsUnreachable(fault) {
			dead = append(dead, nodes[i].Name)
		}
	}
	if len(dead) > 0 {
		faults = append(faults, fmt.Errorf("nothing has changed; to go on, make sure that any servers among these "+
			"stay off, and pass --without %s", strings.Join(slices.Concat(without, dead), ",")))
	}
	return errors.Join(faults...)
}

// replace restores the first server while the others are stopped: they would go on as the old cluster.
func (r *restore) replace(ctx context.Context) error {
	defer r.Progress.Start("restoring on "+r.first.Name, 0).End()
	systemctl := func(ctx context.Context, verb string, servers []*desk.Node) error {
		return errors.Join(r.Each(ctx, servers, func(_ int, n *desk.Node) error {
			if err := n.Conn.Run(ctx, remote.Command{Script: "systemctl " + verb + " " + r.unit}); err != nil {
				return fmt.Errorf("%s: %w", n.Name, err)
			}
			return nil
		})...)
	}
	// Those that an earlier try has stopped must stay so, as the first server may be restored already.
	running := slices.DeleteFunc(slices.Clone(r.servers), func(n *desk.Node) bool {
		state, err := n.Conn.Output(ctx, "systemctl show --property=ActiveState "+r.unit)
		return err != nil || bytes.Contains(state, []byte("=inactive")) || bytes.Contains(state, []byte("=failed"))
	})
	err := systemctl(ctx, "stop", r.servers)
	untouched := err != nil
	var kept strings.Builder
	if err == nil {
		// Those that are left out may be replaced by blank machines, too.
		err = r.send(ctx, &kept, "--yes", "--admit="+strings.Join(names(r.Nodes), ","))
		// Status 1 is its own refusal, and it prints a name before its first change.
		exit, ended := errors.AsType[*remote.ExitError](err)
		untouched = ended && exit.Status == 1 && kept.Len() == 0
	}
	r.noteKept(r.first, kept.String())
	switch {
	case untouched:
		return errors.Join(err, systemctl(context.WithoutCancel(ctx), "start --no-block", running))
	case err != nil && len(r.servers) > 0:
		// An interruption hides the error.
		r.Progress.Warnf("k3s stays stopped on %s, with its data as it was; run the restore again",
			strings.Join(names(r.servers), ", "))
	}
	return err
}

func (r *restore) noteKept(n *desk.Node, name string) {
	if name = strings.TrimSpace(name); name != "" {
		r.Progress.Printf("%s keeps what it held as %s", n.Name, name)
	}
}

// rejoin brings in the servers one at a time, as etcd takes one learner, and then the agents.
func (r *restore) rejoin(ctx context.Context) error {
	join := func(_ int, n *desk.Node) error {
		defer r.Progress.Start("waiting for "+n.Name+" to join", 0).End()
		var kept strings.Builder
		err := r.kilnNode(ctx, n, nil, &kept, "rejoin", "--yes")
		r.noteKept(n, kept.String())
		return err
	}
	var faults []error
	for i, n := range r.servers {
		faults = append(faults, join(i, n))
	}
	faults = append(faults, r.Each(ctx, r.agents, join)...)
	var out []string
	for i, n := range r.others() {
		if faults[i] != nil {
			out = append(out, n.Name)
		}
	}
	if len(out) > 0 {
		r.Progress.Warnf("%s is restored, but these are not back in it: %s; on each, see kiln-node status, "+
			"and run kiln-node rejoin if it has kept nothing above", r.File.Name, strings.Join(out, ", "))
	}
	return cmp.Or(ctx.Err(), errors.Join(faults...))
}
