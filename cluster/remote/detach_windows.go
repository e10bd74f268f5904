package remote

import (
	"os/exec"
	"syscall"

	"golang.org/x/sys/windows"
)

// detach leaves ssh no console to prompt on.
func detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW}
}
