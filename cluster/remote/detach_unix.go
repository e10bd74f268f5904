//go:build unix

package remote

import (
	"os/exec"
	"syscall"
)

// detach leaves ssh no terminal to prompt on, and has its proxies end with it.
func detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
