package desk

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"kiln/cluster/remote"
	"kiln/internal/diag"
	"kiln/internal/fleet"
	"kiln/k3s"
	"kiln/overlay/node/report"
)

// Drift says how a node's config stands to the file's.
type Drift string

// The kinds of drift.
const (
	Current Drift = "current"
	// Edited means that the node has the file's config, and files of its own over that.
	Edited  Drift = "edited"
	Differs Drift = "differs"
	Unknown Drift = "unknown"
)

// Status is that of a cluster, as kiln status --json prints it.
type Status struct {
	Name  string       `json:"name"`
	Nodes []NodeStatus `json:"nodes"`
}

// NodeStatus is one row.
type NodeStatus struct {
	Name      string   `json:"name"`
	Role      k3s.Role `json:"role"`
	Reachable bool     `json:"reachable"`
	Ready     bool     `json:"ready"`
	// Reason says in a few words why it is not Ready.
	Reason string    `json:"reason,omitempty"`
	Config Drift     `json:"config"`
	Faults diag.List `json:"faults"`
	// Report is nil if the node has given none.
	Report *report.Report `json:"report,omitempty"`
}

// Status asks nodes how they are doing. One that does not answer has that as its fault.
func (c *Cluster) Status(ctx context.Context, nodes []*Node) Status {
	rows := make([]NodeStatus, len(nodes))
	errs := c.Each(ctx, nodes, func(i int, n *Node) error {
		r, err := n.Report(ctx)
		if err == nil {
			rows[i] = c.statusOf(n, r)
		}
		return err
	})
	for i, err := range errs {
		row := &rows[i]
		row.Name, row.Role, row.Reachable = nodes[i].Name, nodes[i].Role, !remote.IsUnreachable(err)
		if err != nil {
			row.Reason, row.Config, row.Faults = "no report", Unknown, diag.List{diag.At(diag.Pos{}, err)}
		}
		if !row.Reachable {
			row.Reason = "unreachable"
		}
	}
	return Status{c.File.Name, rows}
}

func (c *Cluster) statusOf(n *Node, r report.Report) NodeStatus {
	s := NodeStatus{Report: &r, Config: Unknown, Faults: r.Faults()}
	s.Ready, s.Reason = r.Ready()
	config, err := c.Config(n)
	if err != nil {
		s.Faults.Add(diag.Pos{}, err)
		return s
	}
	digest := report.Digest(config.Data)
	at := slices.IndexFunc(r.Sources, func(name string) bool { return r.Digests[name] == digest })
	own := slices.DeleteFunc(slices.Clone(r.Sources[at+1:]), func(name string) bool {
		return !path.IsAbs(name) || strings.HasPrefix(path.Base(name), "kiln-") // a data source's, or kiln-node's own
	})
	switch {
	case r.Health == nil && r.Digests == nil:
		s.Faults.Warnf(diag.Pos{}, "%v", errOld)
	case at < 0:
		s.Config = Differs
	case len(own) > 0:
		s.Config = Edited
		s.Faults.Warnf(diag.Pos{}, "it also reads %s", strings.Join(own, ", "))
	default:
		s.Config = Current
	}
	return s
}

// Print writes the table, and below it each node's faults.
func (s Status) Print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tROLE\tIMAGE\tCONFIG\tUPGRADE\tDISK\tETCD\tCERTS\tADDONS\tBACKUP\tREADY")
	var faults strings.Builder
	for _, n := range s.Nodes {
		cells := n.cells()
		for i, cell := range cells {
			cells[i] = diag.Printable(cmp.Or(cell, "-"))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
		for line := range strings.Lines(n.Faults.String()) {
			faults.WriteString(n.Name + ": " + line)
		}
	}
	if err := table.Flush(); err != nil || faults.Len() == 0 {
		return err
	}
	_, err := fmt.Fprint(w, "\n", faults.String())
	return err
}

func (n NodeStatus) cells() []string {
	role, ready := string(n.Role), "yes"
	if !n.Ready {
		ready = "no: " + n.Reason
	}
	var disk, etcd, certs, addons, backup string
	r := cmp.Or(n.Report, &report.Report{})
	if r.VIP != nil && r.VIP.Held {
		role += "+vip"
	}
	if healthy, all := r.HealthyAddons(); all > 0 {
		addons = fmt.Sprintf("%d/%d", healthy, all)
	}
	h := cmp.Or(r.Health, &report.Health{})
	if h.Disk.Size > 0 {
		disk = fmt.Sprintf("%d%%", h.Disk.Percent())
	}
	if h.Etcd != nil {
		up, all := h.Etcd.Voters()
		etcd = fmt.Sprintf("%d/%d", up, all)
	}
	if h.Certificate != nil {
		certs = span(h.Certificate.Expires.Sub(h.Checked))
	}
	if !h.LastBackup.IsZero() {
		backup = span(max(h.Checked.Sub(h.LastBackup), 0))
	} else if n.Role == k3s.Server && r.Health != nil {
		backup = "none"
	}
	image := strings.TrimSpace(r.Image.Name + " " + r.Image.Version)
	return []string{n.Name, role, image, string(n.Config), phase(r.Upgrade), disk, etcd, certs, addons, backup, ready}
}

func phase(u report.Upgrade) string {
	switch {
	case u.Trial != nil:
		return "on trial"
	case u.Phase == "" && u.Last != nil && u.Last.Result != fleet.Good:
		return string(u.Last.Result)
	}
	return u.Phase
}

// span is as short as kubectl's ages.
func span(d time.Duration) string {
	switch {
	case d < 0:
		return "expired"
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}
