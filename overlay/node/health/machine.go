//go:build linux

package health

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"kiln/k3s"
	"kiln/overlay/node/report"
)

const (
	// fullDisk is the percentage at which the kubelet starts to remove images.
	fullDisk = 85
	// renewal is the time before a certificate's end in which every release of k3s renews it at a start.
	renewal = 90 * 24 * time.Hour
)

func (c *check) checkMachine() {
	c.Processors = runtime.NumCPU()
	_, _ = fmt.Sscan(c.read("/proc/loadavg"), new(float64), &c.Load) // it stays 0
	kiB := map[string]uint64{}
	for line := range strings.Lines(c.read("/proc/meminfo")) {
		name, size := "", uint64(0)
		if _, err := fmt.Sscan(line, &name, &size); err == nil {
			kiB[name] = size
		}
	}
	c.Memory = report.Usage{Used: (kiB["MemTotal:"] - kiB["MemAvailable:"]) << 10, Size: kiB["MemTotal:"] << 10}

	dir := k3s.Of(c.Image).DataDir
	if c.Config != nil {
		dir = c.Config.DataDir()
	}
	if c.Disk = diskUsage(c.Root + dir); c.Disk.Percent() >= fullDisk {
		c.warnf("the disk of %s is over %d%% full, and pods are evicted as it fills; see sudo du -xhd2 /var/lib",
			dir, fullDisk)
	}
}

// diskUsage counts as df does. A folder that is yet to be made lies on its parent's disk.
func diskUsage(dir string) report.Usage {
	var fs unix.Statfs_t
	for unix.Statfs(dir, &fs) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	used := fs.Blocks - fs.Bfree
	return report.Usage{Used: used * uint64(fs.Frsize), Size: (used + fs.Bavail) * uint64(fs.Frsize)}
}

func (c *check) checkCertificates() {
	var first *x509.Certificate
	for _, file := range c.Config.CertificateFiles() {
		// What follows in a file is the chain. k3s makes a missing one at its start.
		block, _ := pem.Decode([]byte(c.read(file)))
		if block == nil {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err == nil && (first == nil || cert.NotAfter.Before(first.NotAfter)) {
			first, c.Certificate = cert, &report.Certificate{File: file, Expires: cert.NotAfter}
		}
	}
	if first == nil {
		return
	}
	remedy := "to renew it, run: sudo systemctl restart " + c.unit()
	if first.IsCA {
		remedy = fmt.Sprintf("it is an authority, which only %s certificate rotate-ca renews", k3s.Of(c.Image).Name)
	}
	switch left, day := first.NotAfter.Sub(c.Checked), first.NotAfter.Format(time.DateOnly); {
	case left < 0:
		c.errorf("%s expired on %s; %s", c.Certificate.File, day, remedy)
	case left < renewal:
		c.warnf("%s expires on %s; %s", c.Certificate.File, day, remedy)
	}
}
