package vm

import "syscall"

// childAttributes keeps Ctrl-C from cutting the VM's power.
func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
