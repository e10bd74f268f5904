//go:build e2e

package e2e

import (
	"strings"
	"testing"
)

// The unit comes before kiln-node, so its file, its settings and its user must be there before systemd.
const hostUserData = `#cloud-config
users:
  - {name: ops, uid: 1000, shell: /bin/zsh, groups: [audit]}
write_files:
  - {path: /etc/default/early, content: "WORD=PLACEHOLDER\n"}
  - path: /etc/systemd/system/early.service
    content: |
      [Unit]
      Before=kiln-node.service
      [Service]
      Type=oneshot
      RemainAfterExit=yes
      User=ops
      EnvironmentFile=/etc/default/early
      ExecStart=/bin/test ${WORD} = filled
      [Install]
      WantedBy=multi-user.target
runcmd:
  - if [ ! -e /var/tmp/r1 ]; then touch /var/tmp/r1; sync; echo SCRIPT-MIDDLE > /dev/console; sleep 600; fi
  - sed -i s/PLACEHOLDER/filled/ /etc/default/early
  - systemctl enable --no-reload early.service
  - echo "10.0.1.2 registry.example.lan" >> /etc/hosts
  - echo "tmpfs /mnt/scratch tmpfs defaults 0 0" >> /etc/fstab
  - echo "LABEL=missing /mnt/missing ext4 x-systemd.device-timeout=5s 0 0" >> /etc/fstab
  - useradd --system --groups audit robot
  - rm /etc/issue.net; chown robot /etc/shells; chmod 604 /etc/shells
  - echo run >> /var/tmp/r2
`

const hostOwnFiles = `mkdir /opt/app; cd /opt/app
head -c 2000000 /dev/urandom > big.db; echo small > small.conf; echo A=1 > private.env; echo real > target.conf
chown ops: small.conf private.env; chmod 600 small.conf private.env; ln -s target.conf link.conf`

const hostDropin = `users: [{name: erin, uid: 1002}]
write_files:
  - {path: /opt/app/big.db, content: new}
  - {path: /opt/app/small.conf, content: new}
  - {path: /opt/app/private.env, content: "MORE=1\n", append: true}
  - {path: /opt/app/link.conf, content: "more\n", append: true}
`

// What commands and write_files do lasts or is given back, and ids and secrets stay with their owners.
func TestHost(t *testing.T) {
	n := boot(t, machine{Image: quickstart(t, "vm-amd64"), Files: map[string]string{"user-data": hostUserData}})
	n.waitConsole("SCRIPT-MIDDLE")
	n.Kill()

	n.start(n.Options)
	n.waitSSH()
	n.await("the script's second run", bootTimeout, func() error {
		return holds("/etc/fstab")(n.try("sudo kiln-node kept"))
	})
	n.run("sudo systemctl mask --runtime --now --no-block k3s") // it plays no part, and would slow the rest
	t.Log(n.run("sudo kiln-node kept"))
	const dropin, listing = "/var/lib/kiln/config.d/mine.yaml", "cd /opt/app; stat -c '%N %U:%G %a' *; sudo sha256sum *"
	const apply = "sudo kiln-node apply || true"
	n.run("sudo sh -ec '" + hostOwnFiles + "'")
	before := n.run(listing)
	n.write(dropin, hostDropin)
	n.run(apply + "; echo a=b | sudo tee /var/lib/rancher/k3os/secret /etc/rancher/k3s/secret; sudo chmod 644 " + dropin)
	n.expectAll(map[string]string{
		"id ops":                    "uid=1000(ops) gid=1000(ops) groups=1000(ops),999(audit)",
		"id":                        "uid=1001(rancher) gid=1001(rancher)",
		"stat -c %U:%G ~ ~/.bashrc": "rancher:rancher\nrancher:rancher",
		"id -u erin":                "1002",
		"kiln-node status":          "the image lacks /bin/zsh",

		"stat -c '%U %a' /opt/app/private.env":                    "ops 600",
		"cd /opt/app; readlink link.conf; cat target.conf big.db": "target.conf\nreal\nmore\nnew",

		"sudo -u nobody cat " + dropin + " /var/lib/rancher/k3os/secret /etc/rancher/k3s/secret /boot/config/last-boot.txt " +
			"/etc/rancher/k3s/config.yaml.d/x 2>&1 | grep -c 'Permission denied'": "5",
		"cat /etc/rancher/k3s/secret": "a=b", // as the login user reaches the kubeconfig
	})
	n.write(dropin, "")
	n.run(apply)
	if after := n.run(listing); after != before {
		t.Errorf("once the config has dropped its files:\n%s\nwant:\n%s", after, before)
	}
	n.run("sudo kiln-node kept forget /etc/issue.net; sudo touch /etc/by-hand")
	n.write(dropin, "users: [{name: frank}]\n")
	n.powerOff()

	n.start(n.Options)
	n.waitSSH()
	n.expectAll(map[string]string{
		"systemctl show -p SubState early.service":          "=exited",
		"sudo touch /usr/local/bin/x":                       "",
		"findmnt -no FSTYPE /mnt/scratch":                   "tmpfs",
		"cat /etc/hosts":                                    "registry.example.lan\n127.0.1.1 " + n.run("cat /etc/hostname"),
		"stat -c '%U %a' /etc/shells; id -nG robot":         "robot 604\nrobot audit",
		"test -e /etc/issue.net -a ! -e /etc/by-hand":       "",
		"wc -l < /var/tmp/r2":                               "1",
		"id -u ops; id -u; id -u frank; id erin 2>&1 || :":  "1000\n1001\n1003\nid: ",
		"sudo useradd by-hand && id -u by-hand":             "1004",
		"sudo systemctl start k3s 2>&1 || :":                "A dependency job for k3s.service failed",
		"sudo pwck -qr && sudo grpck -r && echo consistent": "consistent",
	})
	status := n.run("kiln-node status")
	if strings.Contains(status, "did not succeed") || strings.Contains(status, "cannot restore") {
		t.Errorf("the status has faults:\n%s", status)
	}
}
