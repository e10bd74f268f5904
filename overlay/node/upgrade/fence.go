//go:build linux

package upgrade

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"kiln/k3s"
)

// unitGroup is a group that only k3s's unit and kiln-node's have. Their cgroups would not do: a rule holds on to the
// one that it finds, and systemd makes a unit's anew at each start.
const unitGroup = "daemon"

// fence inserts (-I) or deletes (-D) the rules by which the kernel keeps logins and services from an API that
// cannot move. A copy of the kubeconfig would otherwise reach a rehearsal.
func fence(config *k3s.Config, verb string) (err error) {
	program := "iptables"
	if config.Loopback().Is6() {
		program = "ip6tables"
	}
	for _, slice := range []string{"system.slice", "user.slice"} {
		if _, err := os.Stat("/sys/fs/cgroup/" + slice); err != nil {
			continue
		}
		out, failure := exec.Command(program, "--wait", verb, "OUTPUT", "-o", "lo",
			"-p", "tcp", "--syn", "--dport", strconv.Itoa(config.Distribution().APIPort), "-m", "cgroup", "--path", slice,
			"-m", "owner", "!", "--gid-owner", unitGroup, "--suppl-groups",
			"-j", "REJECT", "--reject-with", "tcp-reset").CombinedOutput()
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("cannot close the API to %s: %w: %s", slice, failure, bytes.TrimSpace(out)))
		}
	}
	return err
}
