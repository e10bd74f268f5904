//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"kiln/cluster/vm"
	"kiln/e2e/registrytest"
)

const (
	repository = "registry.example/os/edge"
	// siteConfig leads a node to the site's registry.
	siteConfig = "k3s: {registries: {mirrors: {registry.example: {endpoint: ['http://10.0.2.100']}}}}\n"
)

// site is a user's folder, made by kiln init, and their registry.
type site struct {
	t     *testing.T
	dir   string
	board string
	// kiln is the program that builds and pushes.
	kiln     string
	registry *registrytest.Server
	// served counts the bytes of the registry's answers.
	served atomic.Int64
}

type countingWriter struct {
	http.ResponseWriter
	count *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.count.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

func newSite(t *testing.T, board string) *site {
	s := &site{t: t, dir: t.TempDir(), board: board, kiln: kilnProgram(), registry: registrytest.Start(t)}
	s.registry.Break(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		server.ServeHTTP(countingWriter{w, &s.served}, r)
	})
	kiln(t, "init", s.dir)
	return s
}

func (s *site) spec() string { return filepath.Join(s.dir, "kiln.yaml") }

// publish builds and pushes a version, and returns its raw image.
func (s *site) publish(version, spec string, files map[string]string, formats ...string) string {
	s.t.Helper()
	all := map[string]string{"kiln.yaml": fmt.Sprintf("name: edge\nversion: %s\nboards: [%s]\nsigning: {publicKeys: [kiln.pub]}\nmirrors: {registry.example: %q}\n%s",
		version, s.board, s.registry.URL, spec)}
	maps.Copy(all, files)
	for name, text := range all {
		check(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o644))
	}
	out := filepath.Join(s.dir, version)
	command(s.t, s.kiln, "build", "-f", s.spec(), "-o", out, "--format", strings.Join(append(formats, "raw"), ","))
	check(s.t, holds(repository+":"+version+"@sha256:")(command(s.t, s.kiln, "push", "-f", s.spec(), "-o", out, repository), nil))
	return filepath.Join(out, "edge-"+s.board+".img")
}

// program compiles the body of a main function to a path in the site's folder.
func (s *site) program(path, body string) {
	source := folder(s.t, map[string]string{"main.go": "package main\nimport (\"os\"; \"time\")\nvar _, _ = os.Exit, time.Sleep\nfunc main() {" + body + "}\n"})
	command(s.t, "env", "-C", source, "GOARCH="+s.arch(), "CGO_ENABLED=0", "go", "build", "-o", filepath.Join(s.dir, path), "main.go")
}

func (s *site) arch() string { return s.board[strings.LastIndex(s.board, "-")+1:] }

// withK3s returns the part of a spec whose k3s is the given code, for tests of the boot chain alone.
func (s *site) withK3s(name, body string) string {
	s.program(name, body)
	return fmt.Sprintf("k3s: {source: file, path: %s, version: %s}\n", name, officialVersion)
}

const (
	sleeps = "for { time.Sleep(time.Hour) }"
	exits  = `println("Error: out of luck"); os.Exit(1)`
)

func (s *site) boot(image, config string, options vm.Options) *node {
	options.Arch, options.NetOptions = s.arch(), []string{forward("10.0.2.100:80", s.registry.Host)}
	return boot(s.t, machine{Image: image, Files: map[string]string{"user-data": siteConfig + config}, Options: options})
}

// stage prepares the trial of a version, and returns how many bytes the registry has sent for that.
func (s *site) stage(n *node, version string) int64 {
	s.t.Helper()
	before, began := s.served.Load(), time.Now()
	// The kernel keeps a process's peak of memory, which the loop reads until the process ends.
	n.run(`sudo systemd-run --quiet --unit=stage --collect sh -c 'exec >/run/stage.log 2>&1; kiln-node upgrade --no-reboot ` + repository + ":" + version +
		` & while grep VmHWM /proc/$$!/status >>/run/stage.peak; do sleep 1; done; wait; echo ended'`)
	var log string
	n.await("staging "+version, readyTimeout, func() error {
		log, _ = n.try("cat /run/stage.log")
		return holds("ended")(log, nil)
	})
	check(s.t, holds("The next boot tries edge "+version)(log, nil))
	peak, _ := strconv.Atoi(regexp.MustCompile(`\d+`).FindString(n.run("tail -n1 /run/stage.peak")))
	moved := s.served.Load() - before
	s.t.Logf("to %s: %d bytes moved in %s, with at most %d MiB of memory\n%s", version, moved, time.Since(began).Round(time.Second), peak>>10, log)
	if peak == 0 || peak > 100e6>>10 {
		s.t.Errorf("the upgrade took %d KiB of memory", peak)
	}
	return moved
}

// upgradeStatus is the part of kiln-node status that upgrades change.
type upgradeStatus struct {
	Image   struct{ Version, Slot string }
	Upgrade struct {
		Trial *struct{ Detail string }
		Last  struct{ Image, Result, Reason string }
	}
}

// awaitOutcome waits until a node is done with the trial of one version, and runs another or the same.
func (n *node) awaitOutcome(tried, running string) (status upgradeStatus) {
	n.t.Helper()
	n.await("the outcome of "+tried, 2*readyTimeout, func() error {
		text, err := n.try("kiln-node status --json")
		if status = (upgradeStatus{}); err == nil {
			err = json.Unmarshal([]byte(text), &status)
		}
		if err == nil && (status.Upgrade.Trial != nil || status.Upgrade.Last.Image != "edge "+tried) {
			err = fmt.Errorf("the status is %s", text)
		}
		return err
	})
	if n.t.Logf("%+v", status); status.Image.Version != running {
		n.t.Fatalf("the node runs %s, want %s", status.Image.Version, running)
	}
	return status
}

// reboot runs a command that ends in a reboot, and waits for the next boot's init.
func (n *node) reboot(script string) {
	n.t.Helper()
	boots := func() int { return strings.Count(n.console(), "reboot: Restarting system") }
	before := boots()
	if out, err := n.try(script); err != nil {
		n.t.Logf("%s: %v\n%s", script, err, out) // the reboot may cut the connection
	}
	n.await("the reboot", bootTimeout, func() error { return holds("true")(fmt.Sprint(boots() > before), nil) })
	n.shell = nil
}
