//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"kiln/cluster/vm"
)

// session is a `kiln run`, used only through the files that it hands to its user.
type session struct {
	cluster
	dir    string
	cmd    *exec.Cmd
	exited chan struct{}
}

// launch starts `kiln run` with its VMs in dir, and waits until it says that they are ready.
func launch(t *testing.T, image, dir string, flags ...string) *session {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	check(t, err)
	defer output.Close()
	s := &session{cluster: cluster{t, filepath.Join(dir, "kubeconfig")}, dir: dir, exited: make(chan struct{})}
	s.cmd = exec.Command(kilnProgram(), append([]string{"run", image, "--offline", "--dir", dir}, flags...)...)
	s.cmd.Stdout, s.cmd.Stderr = output, output
	check(t, s.cmd.Start())
	go func() {
		_ = s.cmd.Wait() // shutDown reads the status
		close(s.exited)
	}()
	said := func() string { text, _ := os.ReadFile(output.Name()); return string(text) }
	t.Cleanup(func() {
		if t.Failed() && s.running() {
			t.Logf("kiln run said:\n%s", said())
			consoles, _ := filepath.Glob(filepath.Join(dir, "*", "console.log"))
			for _, console := range consoles {
				printLogs(t, console, func(script string) (string, error) {
					return s.trySSH(filepath.Base(filepath.Dir(console)), script)
				})
			}
		}
		s.cutPower()
	})
	timeout := bootTimeout + readyTimeout
	if slices.Contains(flags, "--cluster") {
		timeout *= 2 // its servers join one after another
	}
	poll(t, "kiln run is ready", timeout, time.Second, func() error {
		if !s.running() || strings.Contains(said(), cannotBoot) {
			t.Fatalf("kiln run gave up:\n%s", said())
		}
		return holds("export KUBECONFIG=")(said(), nil)
	})
	return s
}

// slowClocks runs the clocks of the test's emulated VMs at a third of the host's, so that they seem three times
// as fast. Otherwise three servers spend two processors on their periodic work, and on retries after time-outs.
func slowClocks(t *testing.T) {
	if vm.Accelerator("amd64") != "" {
		return
	}
	libraries, _ := filepath.Glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
	if len(libraries) == 0 {
		t.Fatal("install libfaketime")
	}
	t.Setenv("LD_PRELOAD", libraries[0])
	t.Setenv("FAKETIME_ONLY_CMDS", "qemu-system-x86_64")
	t.Setenv("FAKETIME", "+0 x0.33")
}

func (s *session) running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return true
	}
}

func (s *session) sshArgs(more ...string) []string {
	args := []string{"-F", filepath.Join(s.dir, "ssh_config"), "-o", "BatchMode=yes", "-o", "ConnectTimeout=60"}
	return append(args, more...)
}

func (s *session) trySSH(node, script string) (string, error) {
	out, err := tryCommand("ssh", s.sshArgs(node, script)...)
	return strings.TrimSpace(out), err
}

func (s *session) ssh(node, script string) string {
	s.t.Helper()
	out, err := s.trySSH(node, script)
	check(s.t, err)
	return out
}

// cutPower kills kiln, and the kernel then kills its QEMUs.
func (s *session) cutPower() {
	_ = s.cmd.Process.Kill() // it may have ended
	<-s.exited
	disks, _ := filepath.Glob(filepath.Join(s.dir, "*", "disk.qcow2"))
	for _, disk := range disks {
		eventually(s.t, "QEMU has let go of its disk", time.Minute, func() error {
			_, err := tryCommand("qemu-img", "info", disk)
			return err
		})
	}
}

// shutDown presses Ctrl-C, which presses the VMs' power buttons.
func (s *session) shutDown() {
	s.t.Helper()
	check(s.t, s.cmd.Process.Signal(os.Interrupt))
	eventually(s.t, "shut down", bootTimeout, func() error {
		if s.running() {
			return fmt.Errorf("process %d still runs", s.cmd.Process.Pid)
		}
		return nil
	})
	if !s.cmd.ProcessState.Success() {
		s.t.Errorf("kiln run ended with %s", s.cmd.ProcessState)
	}
}
