package vm

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"
	"golang.org/x/crypto/ssh"

	"kiln/internal/layout"
)

// handshakeTimeout bounds a login, since QEMU accepts a connection before the guest listens.
const handshakeTimeout = 15 * time.Second

// Key logs in to machines.
type Key struct {
	signer ssh.Signer
}

// LoadKey reads a private key, which it generates if the file is missing.
func LoadKey(file string) (Key, error) {
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		data, err = generateKey(file)
	}
	if err != nil {
		return Key{}, err
	}
	signer, err := ssh.ParsePrivateKey(data)
	return Key{signer}, err
}

func generateKey(file string) ([]byte, error) {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(private, "kiln run")
	if err != nil {
		return nil, err
	}
	data := pem.EncodeToMemory(block)
	return data, atomicwriter.WriteFile(file, data, 0o600)
}

// Public returns the key's line for authorized_keys.
func (k Key) Public() string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(k.signer.PublicKey())))
}

// Shell is an SSH connection to a machine, as the node's login.
type Shell struct {
	*ssh.Client
	// HostKey is the fingerprint of the key that the machine showed.
	HostKey string
}

// Login makes one try at connecting. Any host key is taken: the port is QEMU's own, on loopback.
func (m *Machine) Login(key Key) (*Shell, error) {
	address := fmt.Sprintf("127.0.0.1:%d", m.SSHPort)
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	timer := time.AfterFunc(handshakeTimeout, func() { _ = conn.Close() })
	defer timer.Stop()
	shell := &Shell{}
	client, channels, requests, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		User: layout.LoginUser,
		Auth: []ssh.AuthMethod{ssh.PublicKeys(key.signer)},
		HostKeyCallback: func(_ string, _ net.Addr, hostKey ssh.PublicKey) error {
			shell.HostKey = ssh.FingerprintSHA256(hostKey)
			return nil
		},
	})
	if err != nil {
		return nil, err
	}
	shell.Client = ssh.NewClient(client, channels, requests)
	return shell, nil
}

// Run runs a command and returns its standard output. If ctx ends first, the connection is closed.
func (s *Shell) Run(ctx context.Context, command string, stdin io.Reader) (string, error) {
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	session, err := s.NewSession()
	if err != nil {
		return "", err
	}
	defer session.Close()
	var stdout, stderr bytes.Buffer
	session.Stdin, session.Stdout, session.Stderr = stdin, &stdout, &stderr
	if err := session.Run(command); err != nil {
		return stdout.String(), fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), nil
}

// Kubeconfig waits for a server's admin kubeconfig and points it at the forwarded port.
func (m *Machine) Kubeconfig(ctx context.Context, shell *Shell) ([]byte, error) {
	// Waiting on the node spares an emulated one a login and a sudo for each try.
	script := fmt.Sprintf("until [ -s %s ]; do sleep 3; done; sudo cat %[1]s", m.Distribution.Kubeconfig())
	text, err := shell.Run(ctx, script, nil)
	if err != nil {
		return nil, err
	}
	if !serverLine.MatchString(text) {
		return nil, errors.New("the node's kubeconfig names no server")
	}
	forwarded := fmt.Appendf(nil, "server: https://127.0.0.1:%d", m.APIPort)
	return serverLine.ReplaceAllLiteral([]byte(text), forwarded), nil
}

var serverLine = regexp.MustCompile(`server: https://\S+`)
