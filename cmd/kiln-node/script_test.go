//go:build linux

package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"kiln/internal/cli"
	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/node"
	"kiln/overlay/node/addons/status"
	"kiln/overlay/node/datasource"
	"kiln/overlay/node/host/hosttest"
	"kiln/overlay/node/nettrial"
	"kiln/overlay/node/route"
	"kiln/overlay/node/service"
	"kiln/overlay/node/supervisor"
	"kiln/overlay/node/upgrade"
)

// TestScripts runs the scripts in testdata/script. The folder of each is the root of a machine, and it
// has these commands:
//
//	boot                    start the daemon on the folder, or start it anew as a reboot would
//	kiln-node ARG...        run it as root, and expect the exit status 0
//	exits STATUS ARG...     run kiln-node, and expect that exit status
//	await TEXT              wait until kiln-node status shows the text
//	unpack FILE             unpack a .tar.gz file
//
// With USER set, kiln-node is not privileged. With UNIT=stopped, systemd says that k3s was stopped.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			m := &machine{System: hosttest.New(t), stop: func() {}}
			m.Root, env.Values[machineKey{}] = env.WorkDir, m
			env.Defer(func() { m.stop() })
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"boot": command((*machine).boot), "await": command((*machine).await), "unpack": command(unpack),
			"exits": command((*machine).exits),
			"kiln-node": command(func(m *machine, ts *testscript.TestScript, args []string) {
				m.exits(ts, append([]string{"0"}, args...))
			}),
		},
	})
}

type machineKey struct{}

func command(run func(*machine, *testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated {
			ts.Fatalf("this command takes no !")
		}
		run(ts.Value(machineKey{}).(*machine), ts, args)
	}
}

// machine stands in for systemd and the network. Its k3s is healthy once started, and has one addon.
type machine struct {
	*hosttest.System
	stop func()
}

func (*machine) Start(context.Context, *supervisor.Setup) error      { return nil }
func (*machine) LastError(context.Context, *supervisor.Setup) string { return "" }
func (*machine) JoinError(context.Context, *supervisor.Setup) string { return "" }

func (*machine) Health(context.Context, *supervisor.Setup) (supervisor.Health, error) {
	return supervisor.Healthy, nil
}

func (*machine) Findings() ([]status.Addon, diag.List) {
	return []status.Addon{{Name: "hello", Mode: manifest.ModeApply, State: status.Applied}}, nil
}

func (m *machine) boot(ts *testscript.TestScript, _ []string) {
	m.stop()
	m.Reboot()
	image := &manifest.Manifest{Format: manifest.Format, Name: "home", Version: "1.2.0", Persist: k3s.K3s.Persisted()}
	image.K3s.Version = "v1.35.1+k3s1"
	text, err := json.Marshal(image)
	ts.Check(err)
	m.Write(layout.ManifestFile, string(text))
	m.Write("/proc/net/route", "eth0\t00000000\t0100000A\t0003\t0\t0\t1024\t00000000\t0\t0\t0\n")
	slots := &upgrade.Node{StateDir: m.Root + layout.StateDir, RunDir: m.Root + layout.RunDir}
	daemon := node.NewDaemon(node.Parts{
		Root: m.Root, System: m.System, Boot: layout.Boot{Slot: "a"}, Image: image, K3s: m, Load: datasource.Load,
		Guard: upgrade.NewGuard(slots, func(string) {}),
		Probe: func(context.Context, []string) nettrial.Reach { return nil },
		Links: func() []route.Link {
			return []route.Link{{Name: "eth0", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.2")}}}
		},
	})
	ctx, cancel := context.WithCancel(context.Background())
	ready, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- daemon.Run(ctx, func() error { close(ready); return nil }) }()
	select {
	case <-ready:
		m.stop = func() { cancel(); <-ended }
	case err := <-ended:
		cancel()
		ts.Fatalf("the daemon has ended: %v", err)
	}
}

func (m *machine) run(ts *testscript.TestScript, stdout, stderr io.Writer, args ...string) int {
	root := rootCommand(node.Machine{
		Root: m.Root, Privileged: ts.Getenv("USER") == "",
		Unit: func(context.Context) (service.Unit, error) {
			stopped := ts.Getenv("UNIT") == "stopped"
			return service.Unit{Active: !stopped, Stopped: stopped}, nil
		},
		Output: func(_ context.Context, argv ...string) ([]byte, error) { return m.output(ts, argv) },
	})
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	return cli.Run(context.Background(), root)
}

// output runs no program. Other than cat and kiln-node, each prints the file of its name in output/.
func (m *machine) output(ts *testscript.TestScript, argv []string) ([]byte, error) {
	switch argv[0] {
	case "cat":
		return os.ReadFile(m.Root + argv[1])
	case layout.NodeProgram:
		var out bytes.Buffer
		m.run(ts, &out, &out, argv[1:]...)
		return out.Bytes(), nil
	}
	return os.ReadFile(filepath.Join(m.Root, "output", filepath.Base(argv[0])))
}

func (m *machine) exits(ts *testscript.TestScript, args []string) {
	if got := m.run(ts, ts.Stdout(), ts.Stderr(), args[1:]...); strconv.Itoa(got) != args[0] {
		ts.Fatalf("the exit status is %d, want %s", got, args[0])
	}
}

func (m *machine) await(ts *testscript.TestScript, args []string) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		var out strings.Builder
		if m.run(ts, &out, io.Discard, "status"); strings.Contains(out.String(), args[0]) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("the status is still:\n%s", &out)
		}
	}
}

func unpack(m *machine, ts *testscript.TestScript, args []string) {
	zipped, err := gzip.NewReader(strings.NewReader(ts.ReadFile(args[0])))
	ts.Check(err)
	for archive := tar.NewReader(zipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		text, readErr := io.ReadAll(archive)
		ts.Check(cmp.Or(err, readErr))
		m.Write("/"+header.Name, string(text))
	}
}
