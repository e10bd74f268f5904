//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

const closedPods = `apiVersion: v1
kind: Pod
metadata: {name: guarded, labels: {app: guarded}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: kiln.local/busybox:1
      command: [sh, -c, "mkdir /www; echo a page > /www/index.html; exec httpd -f -p 8080 -h /www"]
`

const denyIngress = `apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny}
spec: {podSelector: {matchLabels: {app: guarded}}, policyTypes: [Ingress]}
`

func ownConfigMap(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}\n"
}

// TestClosedByDefault boots an image whose spec asks for no isolation, and lists no component.
func TestClosedByDefault(t *testing.T) {
	const (
		manifests = "/var/lib/rancher/k3s/server/manifests/"
		plugins   = "/var/lib/rancher/k3s/data/cni"
	)
	image := build(t, map[string]string{
		"kiln.yaml":   "name: closed\nk3s: {source: build}\naddons: [{name: web, manifests: [pods.yaml, policy.yaml]}]\n",
		"pods.yaml":   closedPods + "---\n" + strings.ReplaceAll(closedPods, "guarded", "open"),
		"policy.yaml": denyIngress,
	})
	config := fmt.Sprintf("hostname: closed\nwrite_files: [{path: %straefik.yaml, content: %q}]\n",
		manifests, ownConfigMap("traefik"))
	n := boot(t, machine{Image: image, Files: map[string]string{"user-data": config}})
	c := n.cluster()
	c.await("the config's traefik.yaml", "traefik", "get", "configmap", "traefik")
	byHand := map[string]string{"metrics-server.yaml": "metrics", "apps/runtimes.yaml": "runtimes", "servicelb.yaml": "lb"}
	for file, name := range byHand {
		n.write("/root/manifest", ownConfigMap(name))
		n.run(fmt.Sprintf("sudo mkdir -p %sapps && sudo cp /root/manifest %[1]s%s", manifests, file))
	}
	c.waitReady("closed")
	for _, pod := range []string{"guarded", "open"} {
		c.await("the pod "+pod, "a page", "exec", pod, "--", "wget", "-qO-", "http://127.0.0.1:8080")
	}
	expect := func(what string, err error) {
		t.Helper()
		if err != nil {
			t.Errorf("%s: %v", what, err)
		}
	}

	expect("manifests named like omitted components",
		holds("runtimes")(c.try("get", "configmap", "traefik", "metrics", "runtimes", "lb")))
	_, err := n.try("sudo sh -c 'cd " + manifests +
		" && ls traefik.yaml metrics-server.yaml apps/runtimes.yaml servicelb-kept.yaml'")
	expect("their files", err)

	expect("AppArmor",
		holds("cri-containerd.apparmor.d (enforce)")(c.try("exec", "open", "--", "cat", "/proc/self/attr/current")))

	fetch := func(from, to string) (string, error) {
		address := c.kubectl("get", "pod", to, "-o", "jsonpath={.status.podIP}")
		return c.try("exec", from, "--", "timeout", "10", "wget", "-qO-", "http://"+address+":8080")
	}
	expect("traffic that no policy covers", holds("a page")(fetch("guarded", "open")))
	if out, err := fetch("open", "guarded"); err == nil {
		t.Errorf("the NetworkPolicy let %q through", out)
	}

	expect("containerd's plugin folder",
		holds(plugins)(n.try("sudo cat /var/lib/rancher/k3s/agent/etc/containerd/config.toml")))
	n.write("/root/portmap", "#!/bin/sh\ntouch /run/cni-ran\nexec /usr/lib/k3s/bin/portmap\n")
	n.run("sudo chmod 755 /root/portmap && sudo mv /root/portmap " + plugins)
	c.kubectl("delete", "pod", "open", "--wait=false")
	n.await("containerd calls a plugin that was put there", bootTimeout, func() error {
		_, err := n.try("test -e /run/cni-ran")
		return err
	})
}
