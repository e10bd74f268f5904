//go:build linux

package health

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"kiln/k3s"
	"kiln/overlay/node/addons/addonstest"
	"kiln/overlay/node/report"
)

var must, write = addonstest.Must, addonstest.Write

func TestMachine(t *testing.T) {
	root := t.TempDir()
	write(t, root+"/proc/loadavg", "0.10 1.25 0.30 1/200 999\n")
	write(t, root+"/proc/meminfo", "MemTotal:  4096 kB\nMemFree:  1 kB\nMemAvailable:  3072 kB\n")
	h := Check(t.Context(), Subject{Root: root}, nil)
	if h.Ready || h.Load != 1.25 || h.Memory != (report.Usage{Used: 1 << 20, Size: 4 << 20}) {
		t.Errorf("got %+v", h)
	}
	out, err := exec.Command("df", "--output=pcent", root).Output()
	must(t, err)
	var percent int
	_, err = fmt.Sscanf(string(out), "Use%%\n%d", &percent)
	if off := percent - h.Disk.Percent(); err != nil || off < -1 || off > 1 { // others write meanwhile
		t.Errorf("the disk is %s, and df says %s (%v)", h.Disk, out, err)
	}
}

func TestCertificates(t *testing.T) {
	for _, c := range []struct {
		file string
		days int
		want string
	}{
		{"agent/client-kubelet.crt", 100, ""},
		{"agent/client-kubelet.crt", 30, "warning: /var/lib/rancher/k3s/agent/client-kubelet.crt expires on"},
		{"server/tls/etcd/client.crt", -1, "sudo systemctl restart k3s.service"},
		{"server/tls/server-ca.crt", 30, "k3s certificate rotate-ca"},
	} {
		s := Subject{Root: t.TempDir(), Config: &k3s.Config{Role: k3s.Server}}
		for file, days := range map[string]int{
			c.file: c.days, "server/tls/client-admin.crt": 300, "server/tls/left-over.crt": -500,
		} {
			cert := &x509.Certificate{NotAfter: time.Now().AddDate(0, 0, days), BasicConstraintsValid: true}
			cert.IsCA = strings.HasSuffix(file, "-ca.crt")
			key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
			der, err := x509.CreateCertificate(rand.Reader, cert, cert, key.Public(), key)
			must(t, err)
			text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
			write(t, s.Root+k3s.K3s.DataDir+"/"+file, string(text))
		}
		write(t, s.Root+k3s.K3s.DataDir+"/agent/serving-kubelet.crt", "cut short")
		h := Check(t.Context(), s, nil)
		faults := h.Faults.String()
		if !strings.HasSuffix(h.Certificate.File, c.file) || !strings.Contains(faults, c.want) ||
			strings.Contains(faults, ".crt") != (c.want != "") || (h.Faults.Err() != nil) != (c.days < 0) {
			t.Errorf("%+v: got %+v and %q", c, h.Certificate, faults)
		}
	}
}

func TestEtcdThatIsDown(t *testing.T) {
	s := Subject{Root: t.TempDir(), Config: &k3s.Config{Role: k3s.Server}}
	write(t, s.Root+s.Config.EtcdMemberDir()+"/wal", "")
	h := Check(t.Context(), s, func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("refused")
	})
	if h.Etcd != nil || h.Ready {
		t.Errorf("got %+v", h)
	}
}

func TestMonitorChecksAChangeAtOnce(t *testing.T) {
	m, checked := NewMonitor(), make(chan struct{}, 1)
	go m.Run(t.Context(), func() { checked <- struct{}{} })
	s := Subject{Root: t.TempDir(), Config: &k3s.Config{Role: k3s.Agent}}
	for _, want := range []string{report.NotChecked, "k3s has no credentials"} {
		m.Latest(s)
		select {
		case <-checked:
		case <-time.After(restPause / 2):
			t.Fatal("there was no check")
		}
		if got := m.Latest(s).Reason; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		s.Running = true
	}
}
