//go:build linux

package k3stest

import "os/exec"

// Command returns a command that runs on the server's network, and sees the host's files.
func (s *Server) Command(args ...string) *exec.Cmd { return s.ns.command(args...) }

// Shell runs a script as a Command, and fails the test if that fails. The server's port is eth0.
func (s *Server) Shell(script string) {
	s.t.Helper()
	s.ns.run(s.t, script)
}

// NetworkNamespace returns the path of the server's.
func (s *Server) NetworkNamespace() string { return s.ns.file() }
