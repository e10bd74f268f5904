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

// closedImage has a spec that asks for no isolation, and lists no component.
func closedImage(t *testing.T) string {
	return build(t, map[string]string{
		"kiln.yaml":   "name: closed\nk3s: {source: build}\naddons: [{name: web, manifests: [pods.yaml, policy.yaml]}]\n",
		"pods.yaml":   closedPods + "---\n" + strings.ReplaceAll(closedPods, "guarded", "open"),
		"policy.yaml": denyIngress,
	})
}

const manifestsDir = "/var/lib/rancher/k3s/server/manifests/"

// ownTraefikConfig is the part of a config that writes a manifest named like an omitted component.
var ownTraefikConfig = fmt.Sprintf("write_files: [{path: %straefik.yaml, content: %q}]\n",
	manifestsDir, ownConfigMap("traefik"))

func (n *node) keepOwnManifests(t *testing.T, c cluster) {
	c.await("the config's traefik.yaml", "traefik", "get", "configmap", "traefik")
	byHand := map[string]string{"metrics-server.yaml": "metrics", "apps/runtimes.yaml": "runtimes", "servicelb.yaml": "lb"}
	for file, name := range byHand {
		n.write("/root/manifest", ownConfigMap(name))
		n.run(fmt.Sprintf("sudo mkdir -p %sapps && sudo cp /root/manifest %[1]s%s", manifestsDir, file))
	}
	c.await("those placed by hand", "runtimes", "get", "configmap", "metrics", "runtimes", "lb")
	// By then k3s has been through its folder again.
	c.awaitClosedPods()
	check(t, holds("runtimes")(c.try("get", "configmap", "traefik", "metrics", "runtimes", "lb")))
	const files = "traefik.yaml metrics-server.yaml apps/runtimes.yaml servicelb-kept.yaml"
	n.run("sudo sh -c 'cd " + manifestsDir + " && ls " + files + "'")
}

func (c cluster) awaitClosedPods() {
	c.t.Helper()
	for _, pod := range []string{"guarded", "open"} {
		c.watch("pod/"+pod, "condition=Ready")
		c.await("the pod "+pod, "a page", "exec", pod, "--", "wget", "-qO-", "http://127.0.0.1:8080")
	}
}

func checkIsolation(t *testing.T, c cluster) {
	profile, err := c.try("exec", "open", "--", "cat", "/proc/self/attr/current")
	if err := holds("cri-containerd.apparmor.d (enforce)")(profile, err); err != nil {
		t.Errorf("AppArmor: %v", err)
	}
	fetch := func(from, to string) (string, error) {
		address := c.kubectl("get", "pod", to, "-o", "jsonpath={.status.podIP}")
		return c.try("exec", from, "--", "timeout", "10", "wget", "-qO-", "http://"+address+":8080")
	}
	if err := holds("a page")(fetch("guarded", "open")); err != nil {
		t.Errorf("traffic that no policy covers: %v", err)
	}
	if out, err := fetch("open", "guarded"); err == nil {
		t.Errorf("the NetworkPolicy let %q through", out)
	}
}

func (n *node) installPlugin(c cluster) {
	const plugins = "/var/lib/rancher/k3s/data/cni"
	n.expect("sudo cat /var/lib/rancher/k3s/agent/etc/containerd/config.toml", plugins)
	n.write("/root/portmap", "#!/bin/sh\ntouch /run/cni-ran\nexec /usr/lib/k3s/bin/portmap\n")
	n.run("sudo chmod 755 /root/portmap && sudo mv /root/portmap " + plugins)
	c.kubectl("delete", "pod", "open", "--wait=false")
	n.run("until test -e /run/cni-ran; do sleep 1; done")
}
