// Package plan defines what a node does for its config. Translation makes a Plan with no side
// effect, and the node carries it out.
package plan

import (
	"io/fs"
	"time"

	"kiln/internal/diag"
	"kiln/k3s"
)

// Plan is all that the config sources ask for. What is at fault is left out of it, so the rest can
// still be carried out.
type Plan struct {
	// Hostname is empty if no source names the node.
	Hostname string
	FQDN     string
	// InstanceID changes when commands that run once an instance should run again.
	InstanceID string
	Timezone   string
	// Files holds write_files and all that is generated for the host: networkd, resolved, timesyncd,
	// sysctl, modules-load, wpa_supplicant, CA certificates, /etc/environment and mount units.
	Files []File
	// Units are to be started, such as wpa_supplicant for an interface.
	Units []string
	Users []User
	// RevokedKeys are the SHA256 fingerprints of SSH keys, and the key URLs, that let no user in.
	RevokedKeys []string
	Commands    []Command
	Mounts      []Mount
	// DataSources are those that the config names, in lower case, or the URLs of NoCloud seeds.
	DataSources []string
	// Includes are the URLs that the sources name with #include, read or not.
	Includes []Include
	// Environment is for commands. It is also in /etc/environment and in K3s.Env.
	Environment map[string]string
	// Modules are kernel modules to load. Their options are in a modprobe.d file among Files.
	Modules []string
	K3s     K3s
	Install Install
	// Peers are the other servers, which one that would start a cluster asks first.
	Peers []string
	// UpgradeDeadline is how long the trial of an image may take, or 0 for the default.
	UpgradeDeadline time.Duration
	Diagnostics     diag.List
}

// K3sWaits reports whether a fault keeps k3s from starting on this plan. Both `kiln translate` and
// the node ask here, and nowhere else.
func (p *Plan) K3sWaits() bool { return p.K3s.Broken }

// K3s says how to run k3s.
type K3s struct {
	// Broken means that a fault may have changed what the config says of k3s, so the rest of this
	// struct must not be acted on. A source that cannot be read at all counts.
	Broken bool
	// Config is never nil. Its drop-ins are not among the plan's Files, and its diagnostics are also the plan's.
	*k3s.Config
	// Input is what Config was resolved from.
	Input k3s.Input
}

// Install is what an installer is asked to do. A node that runs from its own disk ignores it.
type Install struct {
	// Device is empty if no install is asked for.
	Device   string
	PowerOff bool
	// Wipe allows overwriting a disk whatever it holds.
	Wipe bool
	At   diag.Pos
}

// File is a file to write on the node.
type File struct {
	Path    string
	Content []byte
	Mode    fs.FileMode
	Owner   string // user or user:group; empty for root
	Append  bool
	// DefaultMode means that Mode was not asked for, so a file that is appended to keeps its own.
	DefaultMode bool
	// Secret marks content that is never shown unasked.
	Secret bool
	At     diag.Pos
}

// User is a login. The first in a plan is always the image's own. One may be root, or another
// account that the image already has.
type User struct {
	Name  string
	Gecos string
	Shell string
	// Home is empty for /home/<Name>, and UID is 0 for any free one.
	Home   string
	UID    int
	Groups []string
	// Sudo holds sudoers rules, without the user's name.
	Sudo []string
	// Password is a crypt hash if Hashed, else clear text. It is empty for no password.
	Password string
	Hashed   bool
	Keys     []string
	// KeyURLs serve more keys.
	KeyURLs []string
	// At is the entry under users that last described it.
	At diag.Pos
}

// Phase is a moment of the boot.
type Phase string

// The phases, in order.
const (
	PhaseInit Phase = "init" // k3OS's init_cmd
	PhaseBoot Phase = "boot" // boot_cmd and bootcmd: before the network
	PhaseRun  Phase = "run"  // run_cmd and runcmd: after the network, before k3s
)

// Command is a program to run, or a script with its own #! line.
type Command struct {
	Phase  Phase
	Argv   []string
	Script []byte
	// Written is Script as the user wrote it, if kiln has changed that. It tells whether the command has run.
	Written []byte
	// Once limits it to one run for each instance.
	Once bool
	At   diag.Pos
}

// Mount is a file system that k3s waits for. Its unit is among the plan's files.
type Mount struct {
	Device string
	Path   string
	Type   string
	Unit   string
	// Format asks for a file system of Type on Device, if that is blank.
	Format bool
	Setup  Setup
	At     diag.Pos
}
