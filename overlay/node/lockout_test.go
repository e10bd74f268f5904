//go:build linux

package node

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"

	"kiln/overlay/node/host/hosttest"
	"kiln/overlay/node/report"
)

func TestWrongAddressGoesBackAndTheRestStays(t *testing.T) {
	n := newNode(t, "hostname: n1")
	n.cutOff = "10.0.3.15"
	n.powerOn().expect("running", "server n1")
	n.edit(stateConfig, keyConfig+"k3s: {config: {tls-san: a}}\n"+
		"network: {ethernets: {eth0: {addresses: [10.0.3.15/24], gateway4: 10.0.3.2}}}")
	n.expect("on trial")
	n.apply(false)
	for range 2 {
		n.expect("went back to the last good network config", "server n1 a")
		n.Expect(linkFile, hosttest.Absent)
		n.Expect(keysFile, key+"\n")
		n.powerOn()
	}
}

func TestSlowCommandHoldsUpOnlyK3s(t *testing.T) {
	n := newNode(t, "run_cmd: ['read word <gate']")
	if err := syscall.Mkfifo(n.Root+"/gate", 0o600); err != nil {
		t.Fatal(err)
	}
	n.hurried = true
	n.powerOn()
	n.Name = "by-command"
	n.edit(stateConfig, keyConfig)
	n.expect("waiting for the config's commands")
	n.Expect(keysFile, key+"\n")
	if err := os.WriteFile(n.Root+"/gate", []byte("go\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	n.hurried = false
	n.apply(false)
	n.expect("running", "server by-command")
}

// unsteadyListener fails where it is handed no connection.
type unsteadyListener struct {
	net.Listener
	conns chan net.Conn
}

func (l unsteadyListener) Accept() (net.Conn, error) {
	if conn := <-l.conns; conn != nil {
		return conn, nil
	}
	return nil, syscall.EMFILE
}

func (l unsteadyListener) Close() error { close(l.conns); return nil }

func TestControlSocketSurvivesAnAcceptError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		listener := unsteadyListener{conns: make(chan net.Conn)}
		requests := accept(ctx, listener)
		client, server := net.Pipe()
		listener.conns <- nil
		listener.conns <- server
		if err := json.NewEncoder(client).Encode(ApplyOptions{KeepNetwork: true}); err != nil {
			t.Fatal(err)
		}
		r := <-requests
		r.answer <- report.Report{Hostname: "n1"}
		var answer report.Report
		if err := json.NewDecoder(client).Decode(&answer); err != nil || !r.KeepNetwork || answer.Hostname != "n1" {
			t.Errorf("the request was %+v, and the answer %+v, %v", r, answer, err)
		}
		_ = client.Close()
	})
}
