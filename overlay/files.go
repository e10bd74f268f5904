// Package overlay is what kiln lays over the base OS: the units and files of a node.
package overlay

import (
	"embed"
	"io/fs"
	"slices"
	"strings"

	"kiln/internal/layout"
)

//go:embed files
var embedded embed.FS

// File is a regular file or a symbolic link that kiln lays over the base OS. Root owns it.
type File struct {
	Path    string // absolute
	Mode    fs.FileMode
	Content []byte
	// Link is the target of a symbolic link, and empty for a regular file.
	Link string
}

// links are listed here because an embedded folder cannot hold any.
var links = map[string]string{
	"/usr/lib/systemd/system/multi-user.target.wants/kiln-node.service": "../kiln-node.service",
	"/usr/lib/systemd/system/multi-user.target.wants/ssh.service":       "../ssh.service",
	"/usr/lib/systemd/system/timers.target.wants/kiln-backup.timer":     "../kiln-backup.timer",

	// The kubelet wants to write its volume plugins here.
	"/usr/libexec/kubernetes": "/var/libexec/kubernetes",

	"/etc/ssh/ssh_host_ecdsa_key":       layout.StateDir + "/ssh/ssh_host_ecdsa_key",
	"/etc/ssh/ssh_host_ecdsa_key.pub":   layout.StateDir + "/ssh/ssh_host_ecdsa_key.pub",
	"/etc/ssh/ssh_host_ed25519_key":     layout.StateDir + "/ssh/ssh_host_ed25519_key",
	"/etc/ssh/ssh_host_ed25519_key.pub": layout.StateDir + "/ssh/ssh_host_ed25519_key.pub",
}

// Files returns the units and settings of a node, sorted by path.
func Files() ([]File, error) {
	var files []File
	for name, target := range links {
		files = append(files, File{Path: name, Mode: fs.ModeSymlink | 0o777, Link: target})
	}
	err := fs.WalkDir(embedded, "files", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file := File{Path: strings.TrimPrefix(name, "files"), Mode: 0o644}
		if strings.HasPrefix(file.Path, "/etc/sudoers.d/") {
			file.Mode = 0o440
		}
		file.Content, err = embedded.ReadFile(name)
		files = append(files, file)
		return err
	})
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return files, err
}
