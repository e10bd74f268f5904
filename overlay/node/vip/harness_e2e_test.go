//go:build e2e && linux

package vip

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"kiln/e2e/k3stest"
	"kiln/internal/store"
)

const keeperVariable = "KILN_TEST_KEEPER"

// order is what the test binary is given when it runs as a node's Keeper.
type order struct {
	Settings   Settings
	StatusFile string
}

// A Keeper has a process of its own, which lies in its node's namespace and can be frozen and killed.
func TestMain(m *testing.M) {
	var o order
	if json.Unmarshal([]byte(os.Getenv(keeperVariable)), &o) != nil {
		os.Exit(m.Run())
	}
	log.SetFlags(log.Lmicroseconds)
	log.SetPrefix(o.Settings.Node + " ")
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // it ends with the test
		stop()
	}()
	var k Keeper
	k.Changed = func() {
		if err := store.Save(o.StatusFile, k.Status()); err != nil {
			log.Print(err)
		}
	}
	k.Want(o.Settings)
	<-ctx.Done()
	k.Close()
}

// machine is a node with its Keeper.
type machine struct {
	*k3stest.Server
	t       *testing.T
	kernel  *netlink.Handle
	keeper  *exec.Cmd
	started time.Time
}

func newMachine(t *testing.T, network *k3stest.Network, name string) *machine {
	t.Helper()
	m := &machine{Server: network.Server(name), t: t}
	ns, err := netns.GetFromPath(m.NetworkNamespace())
	must(t, err)
	defer ns.Close()
	m.kernel, err = netlink.NewHandleAt(ns, syscall.NETLINK_ROUTE)
	must(t, err)
	t.Cleanup(func() {
		m.endKeeper(syscall.SIGKILL)
		m.kernel.Close()
	})
	return m
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (m *machine) startKeeper(address netip.Addr, alone bool) {
	m.t.Helper()
	must(m.t, os.RemoveAll(m.Path("status")))
	text, err := json.Marshal(order{
		Settings{Address: address, Node: m.Name, Kubeconfig: m.DataDir + "/server/cred/admin.kubeconfig", Alone: alone},
		m.Path("status"),
	})
	must(m.t, err)
	m.keeper, m.started = m.Command(os.Args[0]), time.Now()
	m.keeper.Env, m.keeper.Stderr = append(m.keeper.Env, keeperVariable+"="+string(text)), os.Stderr
	_, err = m.keeper.StdinPipe()
	must(m.t, err)
	must(m.t, m.keeper.Start())
}

func (m *machine) endKeeper(signal syscall.Signal) {
	if m.keeper == nil {
		return
	}
	must(m.t, m.keeper.Process.Signal(signal))
	_ = m.keeper.Wait() // it may have been killed
	used := m.keeper.ProcessState.UserTime() + m.keeper.ProcessState.SystemTime()
	m.t.Logf("%s's keeper used %s of processor time in %s", m.Name, used, time.Since(m.started).Round(time.Second))
	m.keeper = nil
}

func (m *machine) status() (s Status) {
	must(m.t, store.Load(m.Path("status"), &s))
	return s
}

func (m *machine) expectFault(text string) {
	m.t.Helper()
	k3stest.Eventually(m.t, 20*time.Second, func() error {
		if s := m.status(); !strings.Contains(s.Fault, text) {
			return fmt.Errorf("%s shows %+v, want the fault %q", m.Name, s, text)
		}
		return nil
	})
}

func (m *machine) expectStatus(want Status) {
	m.t.Helper()
	k3stest.Eventually(m.t, 20*time.Second, func() error {
		if s := m.status(); s != want {
			return fmt.Errorf("%s shows %+v, want %+v", m.Name, s, want)
		}
		return nil
	})
}

func (m *machine) mac() string {
	link, err := m.kernel.LinkByName("eth0")
	must(m.t, err)
	return link.Attrs().HardwareAddr.String()
}

// holders asks the kernels who has the address.
func holders(t *testing.T, address netip.Addr, machines ...*machine) (found []*machine) {
	for _, m := range machines {
		all, err := m.kernel.AddrList(nil, family(address))
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			t.Error(err)
		}
		if slices.ContainsFunc(all, func(a netlink.Addr) bool { return a.IP.Equal(address.AsSlice()) }) {
			found = append(found, m)
		}
	}
	return found
}

// forbidTwoHolders looks every 20 ms until the test ends.
func forbidTwoHolders(t *testing.T, address netip.Addr, machines ...*machine) {
	var group sync.WaitGroup
	t.Cleanup(group.Wait)
	group.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			if found := holders(t, address, machines...); len(found) > 1 {
				t.Errorf("%s and %s both have the address", found[0].Name, found[1].Name)
				return
			}
		}
	})
}
