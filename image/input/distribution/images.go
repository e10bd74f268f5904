package distribution

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"kiln/image/input/debian"
	"kiln/image/input/oci"
	"kiln/image/root/tree"
	"kiln/k3s/recipe"
)

// applets are the commands that the busybox image links. Its shell finds the rest by itself.
const applets = `[ [[ arping ash awk base64 basename cat chgrp chmod chown chroot clear cmp cp cut date dd df diff
	dirname dmesg du echo egrep env expr false fgrep find free getopt grep gunzip gzip head hexdump hostname httpd id
	ifconfig ip kill killall less ln ls md5sum mkdir mkfifo mknod mktemp more mount mv nc netstat nproc nslookup od
	pidof ping printf ps pwd readlink realpath rm rmdir route sed seq sh sha1sum sha256sum sleep sort stat sync sysctl
	tail tar tee telnet test time timeout top touch tr traceroute true truncate umount uname uniq uptime vi watch wc
	wget which whoami xargs yes zcat`

// container makes an image of what every assembled one holds, and more. The key is as for Assemble.
func (in Input) container(ctx context.Context, name string, config v1.Config, more []tree.Entry,
	key any,
) (oci.Image, error) {
	files := tree.New()
	err := files.Add(append([]tree.Entry{
		tree.Dir("/usr/bin", 0o755, origin),
		tree.Symlink("/bin", "usr/bin", origin),
		tree.Dir("/tmp", fs.ModeSticky|0o777, origin),
		tree.Dir("/root", 0o700, origin),
		tree.File("/etc/passwd", 0o644, tree.Text("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"), origin),
		tree.File("/etc/group", 0o644, tree.Text("root:x:0:\nnogroup:x:65534:\n"), origin),
	}, more...)...)
	if err != nil {
		return oci.Image{}, err
	}
	config.Env = []string{"PATH=/usr/local/bin:/usr/bin:/bin"}
	return in.OCI.Assemble(ctx, name, in.Arch, config, files, key)
}

// assemble makes the image of one compiled program.
func (in Input) assemble(ctx context.Context, image recipe.Image) (oci.Image, error) {
	dir, err := in.compile(ctx, *image.Program)
	if err != nil {
		return oci.Image{}, err
	}
	program, err := hostProgram("/usr/bin/"+image.Program.Name, filepath.Join(dir, image.Program.Name))
	if err != nil {
		return oci.Image{}, err
	}
	entries, key := []tree.Entry{program}, []string{filepath.Base(dir)}
	if image.Certificates {
		bundle, version, err := in.certificates(ctx)
		if err != nil {
			return oci.Image{}, err
		}
		entries, key = append(entries, bundle), append(key, version)
	}
	config := v1.Config{Entrypoint: []string{program.Path}, User: image.User, WorkingDir: "/"}
	return in.container(ctx, image.Name, config, entries, key)
}

// debianPackage returns one package, without what it depends on.
func (in Input) debianPackage(ctx context.Context, name string) (debian.Package, error) {
	packages, err := in.Debian.Install(ctx, debian.Request{
		Set: name + "-" + in.Arch, Arch: in.Arch, Alone: []string{name},
	})
	if err != nil {
		return debian.Package{}, err
	}
	return packages[0], nil
}

func (in Input) certificates(ctx context.Context) (bundle tree.Entry, version string, err error) {
	pkg, err := in.debianPackage(ctx, "ca-certificates")
	if err != nil {
		return bundle, "", err
	}
	var text strings.Builder
	for _, e := range pkg.Entries {
		if e.Mode.IsRegular() && strings.HasPrefix(e.Path, "/usr/share/ca-certificates/") {
			pem, err := e.Content.ReadAll()
			if err != nil {
				return bundle, "", err
			}
			text.WriteString(strings.TrimSpace(string(pem)) + "\n")
		}
	}
	return tree.File("/etc/ssl/certs/ca-certificates.crt", 0o644, tree.Text(text.String()), origin), pkg.Version, nil
}

func (in Input) busybox(ctx context.Context) (oci.Image, error) {
	pkg, err := in.debianPackage(ctx, "busybox-static")
	if err != nil {
		return oci.Image{}, err
	}
	var entries []tree.Entry
	for _, e := range pkg.Entries {
		if e.Mode.IsRegular() && path.Base(path.Dir(e.Path)) == "bin" && path.Base(e.Path) == "busybox" {
			entries = append(entries, tree.File("/usr/bin/busybox", 0o755, e.Content, origin))
		}
	}
	if len(entries) == 0 {
		return oci.Image{}, errors.New("package busybox-static holds no bin/busybox")
	}
	for _, applet := range strings.Fields(applets) {
		entries = append(entries, tree.Symlink("/usr/bin/"+applet, "busybox", origin))
	}
	return in.container(ctx, recipe.BusyboxImage, v1.Config{Cmd: []string{"sh"}}, entries, pkg.Version)
}
