package remote

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"kiln/cluster/remote/sshtest"
)

// serve starts a machine that echoes its input, unless the script says otherwise.
func serve(t *testing.T, desk *sshtest.Desk, address string) (listener net.Listener, hostKey string) {
	key, _ := sshtest.NewKey(t)
	listener = sshtest.Listen(t, address)
	go (&sshtest.Server{
		HostKey:        func() ssh.Signer { return key },
		AuthorizedKeys: func() string { return sshtest.Public(desk.Key) },
		Dial:           func(address string) (net.Conn, error) { return net.Dial("tcp", address) },
		Exec: func(command string, stdin io.Reader, stdout, stderr io.Writer) int {
			switch sshtest.Script(command) {
			case "hang":
				<-t.Context().Done()
			case "fail":
				fmt.Fprint(stderr, strings.Repeat("noise\n", 1000)+"\x1b[2Jno space\n")
				return 3
			}
			_, _ = io.Copy(stdout, stdin)
			return 0
		},
	}).Serve(listener)
	return listener, sshtest.Public(key)
}

func route(t *testing.T, desk *sshtest.Desk, host, hostKey string) Conn {
	t.Helper()
	conn, err := Route(t.Context(), desk.Config, "s1", host)
	if err != nil {
		t.Fatal(err)
	}
	conn.HostKey = hostKey
	return conn
}

func port(l net.Listener) int { return l.Addr().(*net.TCPAddr).Port }

func TestStreamsPassAJumpHost(t *testing.T) {
	desk := sshtest.NewDesk(t)
	node, key := serve(t, desk, "127.0.0.1:0")
	jump, _ := serve(t, desk, "127.0.0.1:0")
	desk.Alias("jump", jump)
	desk.Add("User rancher\nStrictHostKeyChecking accept-new")
	desk.Alias("s1", node)
	desk.Add("ProxyJump jump\nRequestTTY force\nRemoteCommand top")
	t.Setenv("TMPDIR", t.TempDir()+"/a 100% odd name")
	if err := os.Mkdir(os.TempDir(), 0o700); err != nil {
		t.Fatal(err)
	}
	conn, input := route(t, desk, "unused.invalid", key), bytes.Repeat([]byte("\x00\r\n~.\xff"), 100_000)
	if out, err := conn.Exchange(t.Context(), "cat", input); err != nil || !bytes.Equal(out, input) {
		t.Errorf("got %d bytes of %d: %v", len(out), len(input), err)
	}
	if left, _ := os.ReadDir(os.TempDir()); len(left) > 0 {
		t.Errorf("left %v behind", left)
	}
	_, err := conn.Output(t.Context(), "fail")
	exit, ok := errors.AsType[*ExitError](err)
	if !ok || exit.Status != 3 || exit.Said != `noise; noise; \x1b[2Jno space` {
		t.Errorf("got %#v", err)
	}

	tunnel, err := conn.Dial(t.Context(), "tcp", jump.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer tunnel.Close()
	if greeting, err := io.ReadAll(io.LimitReader(tunnel, 7)); string(greeting) != "SSH-2.0" {
		t.Errorf("the tunnel gave %q, %v", greeting, err)
	}
}

func TestFailuresEndWithTheirCause(t *testing.T) {
	stranger, _ := sshtest.NewKey(t)
	const live, silent, closed = "127.0.0.1", "127.0.0.2", "127.0.0.3"
	for name, c := range map[string]struct{ host, config, hostKey, script, want string }{
		"refused":       {host: closed, want: "Connection refused"},
		"silent":        {host: silent, want: "timed out"},
		"silent inside": {host: live, script: "hang", want: "no answer within 2.5s"},
		"silent proxy":  {host: live, config: "ProxyCommand sh -c 'cat >/dev/null'", want: "timed out"},
		"prompt":        {host: live, config: "ProxyCommand sh -c 'read password </dev/tty'", want: "/dev/tty"},
		"other user":    {host: live, config: "User stranger", want: "Permission denied (publickey); kiln cannot prompt"},
		"other key": {
			host: live, config: "StrictHostKeyChecking no", hostKey: sshtest.Public(stranger), want: "another host key than s1",
		},
		"unknown key": {host: live, config: "StrictHostKeyChecking no", hostKey: "none", want: "log in once with ssh"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			desk := sshtest.NewDesk(t)
			node, key := serve(t, desk, live+":0")
			sshtest.Listen(t, fmt.Sprintf("%s:%d", silent, port(node)))
			desk.Add(fmt.Sprintf("Port %d\nConnectTimeout 1\n%s", port(node), c.config))
			if c.hostKey != "" {
				key = strings.TrimPrefix(c.hostKey, "none")
			}
			_, err := route(t, desk, c.host, key).Output(t.Context(), c.script)
			if !IsUnreachable(err) || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}
