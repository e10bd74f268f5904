package remote

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"kiln/internal/layout"
)

// defaultTimeout is how long a connection may take, unless ssh_config has a ConnectTimeout.
const defaultTimeout = 10 * time.Second

// Conn is the way to one node. It holds nothing open: each command connects and checks the host key anew.
type Conn struct {
	// Address is the host that ssh connects to.
	Address string
	// Aliased means that ssh_config has chosen Address, which may be the near end of a tunnel.
	Aliased bool
	// Proxied means that the way leads through a jump host or a command.
	Proxied bool
	// HostKey is the only key that the node may show, as in authorized_keys. If it is empty, the key
	// must already be in the user's known_hosts.
	HostKey string

	name, destination, config, user string
	timeout                         time.Duration
	moved, hasKeyCommand            bool
}

// Route returns the way to a node: its name, if ssh_config gives that a HostName, and else host.
// config is an ssh_config file, or "" for the user's own.
func Route(ctx context.Context, config, name, host string) (Conn, error) {
	c, err := resolve(ctx, config, name)
	if err == nil && !c.Aliased && host != name {
		c, err = resolve(ctx, config, host)
	}
	c.name = name
	return c, err
}

// At returns the way to the same node at another address.
func (c Conn) At(address string) Conn {
	c.moved = c.moved || address != c.Address
	c.Address = address
	return c
}

// resolve asks ssh what its config says of a destination.
func resolve(ctx context.Context, config, destination string) (Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout) // Match exec may run anything
	defer cancel()
	var said tail
	cmd := sshCommand(ctx, config, "-T", "-G", "--", destination)
	cmd.Stderr = &said
	text, err := cmd.Output()
	if err != nil && said.String() != "" {
		err = errors.New(said.String())
	}
	if err != nil {
		return Conn{}, fmt.Errorf("cannot use ssh: %w", err)
	}
	settings := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings[key] = value
	}
	c := Conn{
		Address: settings["hostname"], Aliased: !strings.EqualFold(settings["hostname"], destination),
		destination: destination, config: config, user: settings["user"], timeout: defaultTimeout,
		Proxied:       settings["proxyjump"]+settings["proxycommand"] != "",
		hasKeyCommand: settings["knownhostscommand"] != "",
	}
	if seconds, _ := strconv.Atoi(settings["connecttimeout"]); seconds > 0 {
		c.timeout = time.Duration(seconds) * time.Second
	}
	// ssh falls back on the local name, which on Windows follows a domain.
	me, err := user.Current()
	if err != nil || strings.HasSuffix(strings.ToLower(`\`+me.Username), strings.ToLower(`\`+c.user)) {
		c.user = layout.LoginUser
	}
	return c, nil
}

func sshOptions(settings ...string) (args []string) {
	for _, setting := range settings {
		args = append(args, "-o", setting)
	}
	return args
}

func (c Conn) options() []string {
	seconds := int(c.timeout.Seconds())
	args := sshOptions(
		"BatchMode=yes", "StrictHostKeyChecking=yes", "NoHostAuthenticationForLocalhost=no", "UpdateHostKeys=no",
		// A shared connection would skip the host key, and vouch for a node that lets nobody in any more.
		"ControlPath=none",
		"ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no", "RemoteCommand=none", "PermitLocalCommand=no",
		"LogLevel=INFO", "ConnectionAttempts=1", fmt.Sprint("ConnectTimeout=", seconds),
		fmt.Sprint("ServerAliveInterval=", (seconds+1)/2), "ServerAliveCountMax=3",
	)
	if c.moved {
		args = append(args, sshOptions("HostName="+strings.ReplaceAll(c.Address, "%", "%%"))...)
	}
	return append(args, "-T", "-l", c.user)
}

// alias is the node's name in the known_hosts that pins its key.
func (c Conn) alias() string { return strings.ToLower(c.name) + ".kiln" }

func (c Conn) writeKnownHosts() (string, error) {
	file, err := os.CreateTemp("", "kiln-known-hosts-")
	if err != nil {
		return "", err
	}
	_, err = fmt.Fprintln(file, c.alias(), c.HostKey)
	return file.Name(), errors.Join(err, file.Close())
}

// quoteOption keeps a path whole in an option, where % starts a token.
var quoteOption = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%")

func (c Conn) pinOptions(knownHosts string) []string {
	kind, _, _ := strings.Cut(c.HostKey, " ")
	args := sshOptions(
		`UserKnownHostsFile="`+quoteOption.Replace(knownHosts)+`"`, "GlobalKnownHostsFile="+os.DevNull,
		"HostKeyAlias="+c.alias(), "HostKeyAlgorithms="+kind, "CheckHostIP=no", "VerifyHostKeyDNS=no",
	)
	// An ssh that is too old to have the option would refuse it.
	if c.hasKeyCommand {
		args = append(args, sshOptions("KnownHostsCommand=none")...)
	}
	return args
}
