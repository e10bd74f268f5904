//go:build linux

// Package health checks a node and its cluster. It only reads.
package health

import (
	"context"
	"os"
	"strings"
	"time"

	"kiln/internal/diag"
	"kiln/internal/kube"
	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/node/backup"
	"kiln/overlay/node/report"
)

// timeLimit bounds all the requests of one check, so that a sick node still answers its owner.
const timeLimit = 8 * time.Second

// Subject is a node to check.
type Subject struct {
	// Root stands before every path. It is empty on a node.
	Root  string
	Image *manifest.Manifest
	// Config is what k3s was last started on, or nil, and Node the name of its Node object.
	Config *k3s.Config
	Node   string
	// Running says that k3s is up. Until then the API is not asked.
	Running bool
}

// check is one run of Check.
type check struct {
	Subject
	report.Health
	dial kube.Dial
}

// Check looks at a node. A nil dial opens ordinary connections.
func Check(ctx context.Context, s Subject, dial kube.Dial) *report.Health {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	c := &check{Subject: s, dial: dial}
	c.Checked, c.Reason, c.Faults = time.Now().UTC().Truncate(time.Second), report.NotChecked, diag.List{}
	if s.Config != nil {
		c.checkEtcd(ctx)
		if s.Running {
			c.checkAPI(ctx)
		}
		c.checkCertificates()
	}
	c.checkMachine()
	backups := backup.ReadStatus(s.Root)
	if c.LastBackup = backups.Last; backups.Fault != "" {
		c.warnf("the scheduled backup has failed: %s", backups.Fault)
	}
	return &c.Health
}

// read returns "" for a file that cannot be read, and the figures that it would give are left unknown.
func (c *check) read(name string) string {
	text, _ := os.ReadFile(c.Root + name)
	return strings.TrimSpace(string(text))
}

func (c *check) unit() string { return k3s.Of(c.Image).Unit }

func (c *check) warnf(format string, args ...any)  { c.Faults.Warnf(diag.Pos{}, format, args...) }
func (c *check) errorf(format string, args ...any) { c.Faults.Errorf(diag.Pos{}, format, args...) }
