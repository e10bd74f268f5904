package vm

import "syscall"

// childAttributes keeps Ctrl-C from cutting the VM's power.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}
