//go:build e2e && linux

package flags_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"kiln/e2e/k3stest"
	"kiln/k3s/flags"
)

// lastWords starts k3s, and returns its log once it has exited.
func lastWords(t *testing.T, args ...string) string {
	t.Helper()
	s := k3stest.New(t)
	s.Start(args...)
	k3stest.Eventually(t, time.Minute, func() error {
		if s.Running() {
			return errors.New("k3s still runs")
		}
		return nil
	})
	return s.Log()
}

func isPresent(life flags.Life) bool {
	return life.Added <= flags.TestedMinor && (life.Removed == 0 || life.Removed > flags.TestedMinor)
}

// The API server names every plugin that it does not know, so one start judges them all.
func TestAdmissionPluginsMatchBinary(t *testing.T) {
	plugins := flags.Lives()[flags.Plugin]
	all := strings.Join(slices.Sorted(maps.Keys(plugins)), ",")
	log := lastWords(t, "--kube-apiserver-arg=enable-admission-plugins="+all)
	log = strings.ReplaceAll(log, `\`, "")
	for name, life := range plugins {
		if unknown := strings.Contains(log, `plugin "`+name+`" is unknown`); unknown == isPresent(life) {
			t.Errorf("%s: the table has %+v, and k3s knows it: %t", name, life, !unknown)
		}
	}
}

// The API server reports every gate that it has in a metric, and every locked one that is changed in its error.
func TestFeatureGatesMatchBinary(t *testing.T) {
	s := k3stest.New(t)
	s.Start()
	s.WaitReady()
	metrics, err := s.Kubectl("get", "--raw", "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	s.Kill()
	gates, inBinary := flags.Lives()[flags.Gate], map[string]bool{}
	for _, rest := range strings.Split(metrics, `kubernetes_feature_enabled{name="`)[1:] {
		name, _, _ := strings.Cut(rest, `"`)
		inBinary[name] = true
		if _, ok := gates[name]; !ok {
			t.Errorf("the table lacks %s", name)
		}
	}
	var changed []string
	for name, life := range gates {
		if isPresent(life) != inBinary[name] {
			t.Errorf("%s: the table has %+v, and k3s knows it: %t", name, life, inBinary[name])
		} else if inBinary[name] {
			changed = append(changed, fmt.Sprintf("%s=%t", name, !life.LockedTo))
		}
	}
	log := lastWords(t, "--kube-apiserver-arg=feature-gates="+strings.Join(changed, ","))
	for name, life := range gates {
		want := isPresent(life) && life.Locked != 0 && life.Locked <= flags.TestedMinor
		if locked := strings.Contains(log, "cannot set feature gate "+name+" to "); locked != want {
			t.Errorf("%s: the table has %+v, and k3s refuses the other value: %t", name, life, locked)
		}
	}
}

func TestK3sExitsOnWhatKilnReports(t *testing.T) {
	for arg, want := range map[string]string{
		"--kube-apiserver-arg=feature-gates=UserNamespacesPodSecurityStandards=true": "unrecognized feature gate",
		"--advertise-address=fd00::1": "must match public address family",
	} {
		if log := lastWords(t, arg); !strings.Contains(log, want) {
			t.Errorf("with %s k3s does not say %q", arg, want)
		}
	}
}

func TestWhichManifestsK3sApplies(t *testing.T) {
	const block = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}"
	const flow = "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}}"
	s := k3stest.New(t)
	// k3s goes by name, so it has seen the others when it applies traefik.yaml.
	for name, text := range map[string]string{
		"a_b.yaml": fmt.Sprintf(block, "underscore"), "flow.yaml": fmt.Sprintf(flow, "flow"),
		"traefik.yaml": fmt.Sprintf(block, "mine"),
	} {
		s.WriteFile("/var/lib/rancher/k3s/server/manifests/"+name, text)
	}
	s.Start("--disable=traefik.yaml")
	s.WaitReady()
	k3stest.Eventually(t, time.Minute, func() error {
		_, err := s.Kubectl("get", "configmap", "mine")
		return err
	})
	if out, err := s.Kubectl("get", "configmap", "underscore", "flow", "--ignore-not-found"); err != nil || out != "" {
		t.Errorf("k3s applied what kiln warns of: %s, %v", out, err)
	}
}
