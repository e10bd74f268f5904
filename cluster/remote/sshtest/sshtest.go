// Package sshtest serves SSH on loopback, for tests that drive the real ssh program.
package sshtest

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"mvdan.cc/sh/v3/shell"

	"kiln/internal/layout"
)

// Desk is the user's side: a key, and an ssh_config that uses nothing of the user who runs the test.
type Desk struct {
	// Config, KeyFile and KnownHosts are paths.
	Config, KeyFile, KnownHosts string
	Key                         ssh.Signer

	t     testing.TB
	hosts string
}

// NewKey returns a new key, and its private file.
func NewKey(t testing.TB) (ssh.Signer, []byte) {
	t.Helper()
	_, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	check(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	check(t, err)
	return signer, pem.EncodeToMemory(block)
}

// Public returns a key as it stands in authorized_keys.
func Public(key ssh.Signer) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key.PublicKey())))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// NewDesk returns a desk that knows no host.
func NewDesk(t testing.TB) *Desk {
	t.Helper()
	dir := t.TempDir()
	d := &Desk{
		Config: filepath.Join(dir, "ssh_config"), KeyFile: filepath.Join(dir, "id_ed25519"),
		KnownHosts: filepath.Join(dir, "known_hosts"), t: t,
	}
	var private []byte
	d.Key, private = NewKey(t)
	check(t, os.WriteFile(d.KeyFile, private, 0o600))
	d.Add("")
	return d
}

// Add puts lines in the ssh_config, after those of earlier calls. A host that is given no port leads nowhere.
func (d *Desk) Add(lines string) {
	d.t.Helper()
	d.hosts += lines + "\n"
	text := fmt.Sprintf("%sHost *\nIdentityFile %q\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile %q\n"+
		"GlobalKnownHostsFile /dev/null\nMatch final !host 127.*\nProxyCommand false\n", d.hosts, d.KeyFile, d.KnownHosts)
	check(d.t, os.WriteFile(d.Config, []byte(text), 0o600))
}

// Alias has a name lead to a listener.
func (d *Desk) Alias(name string, to net.Listener) {
	address := to.Addr().(*net.TCPAddr)
	d.Add(fmt.Sprintf("Host %s\nHostName %s\nPort %d", name, address.IP, address.Port))
}

// Listen returns a listener that ends with the test. Unless it is served, it accepts and says nothing.
func Listen(t testing.TB, address string) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Script returns the script in a command line of package remote.
func Script(command string) string {
	words, _ := shell.Fields(command, nil) // a line that does not parse has no script
	return strings.Join(words[min(len(words), len(strings.Fields("sudo -n sh -ec"))):], " ")
}

// Server is a node's sshd.
type Server struct {
	// HostKey is asked for each connection.
	HostKey func() ssh.Signer
	// AuthorizedKeys returns the text of the login user's file.
	AuthorizedKeys func() string
	// Exec runs a command line, and returns its exit status.
	Exec func(command string, stdin io.Reader, stdout, stderr io.Writer) int
	// Dial forwards connections, if it is set.
	Dial func(address string) (net.Conn, error)
}

// Serve serves a listener until that is closed.
func (s *Server) Serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go s.ServeConn(conn)
	}
}

// ServeConn serves one connection.
func (s *Server) ServeConn(conn net.Conn) {
	defer conn.Close()
	config := &ssh.ServerConfig{PublicKeyCallback: func(c ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		line := string(bytes.TrimSpace(ssh.MarshalAuthorizedKey(key)))
		if c.User() != layout.LoginUser || !strings.Contains(s.AuthorizedKeys(), line) {
			return nil, errors.New("not authorized")
		}
		return &ssh.Permissions{}, nil
	}}
	config.AddHostKey(s.HostKey())
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for channel := range channels {
		if channel.ChannelType() == "session" {
			go s.session(channel)
		} else {
			go s.forward(channel)
		}
	}
}

func (s *Server) session(offer ssh.NewChannel) {
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	for request := range requests {
		var exec struct{ Command string }
		isExec := request.Type == "exec" && ssh.Unmarshal(request.Payload, &exec) == nil
		if request.Reply(isExec, nil) == nil && isExec {
			status := s.Exec(exec.Command, channel, channel, channel.Stderr())
			_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(status)}))
			return
		}
	}
}

func (s *Server) forward(offer ssh.NewChannel) {
	var to struct {
		Host     string
		Port     uint32
		From     string
		FromPort uint32
	}
	if s.Dial == nil || ssh.Unmarshal(offer.ExtraData(), &to) != nil {
		_ = offer.Reject(ssh.Prohibited, "no forwarding")
		return
	}
	conn, err := s.Dial(net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port))))
	if err != nil {
		_ = offer.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	defer conn.Close()
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	go ssh.DiscardRequests(requests)
	go func() {
		defer conn.Close()
		_, _ = io.Copy(conn, channel)
	}()
	_, _ = io.Copy(channel, conn)
}
