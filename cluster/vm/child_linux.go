package vm

import "syscall"

// childAttributes keeps Ctrl-C from cutting the VM's power, and QEMU from outliving its parent.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
