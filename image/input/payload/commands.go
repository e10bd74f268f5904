package payload

import (
	"path"
	"slices"

	"kiln/image/root/tree"
	"kiln/internal/layout"
)

// k3sCommand does for users what the release binary's launcher does: the program behind it knows
// its tools only by the name that it is called with, and finds its helpers only on PATH.
const k3sCommand = `#!/bin/sh
bin=` + layout.K3sBinDir + `
case "${1-}" in
kubectl | crictl | ctr)
	tool=$1
	shift
	exec "$bin/$tool" "$@"
	;;
esac
PATH="$bin:$PATH:$bin/aux" exec "$bin/k3s" "$@"
`

const crictlConfig = "runtime-endpoint: unix:///run/k3s/containerd/containerd.sock\n"

// commands returns what users need to run k3s and its tools, given the source's entries.
func commands(have []tree.Entry) []tree.Entry {
	entries := []tree.Entry{
		tree.File("/usr/bin/k3s", 0o755, tree.Text(k3sCommand), origin),
		tree.File("/etc/crictl.yaml", 0o644, tree.Text(crictlConfig), origin),
	}
	for _, tool := range []string{"kubectl", "crictl", "ctr"} {
		if !slices.ContainsFunc(have, func(e tree.Entry) bool { return e.Path == binPath(tool) }) {
			entries = append(entries, tree.Symlink(binPath(tool), "k3s", origin))
		}
		entries = append(entries, tree.Symlink("/usr/bin/"+tool, ".."+binPath(tool)[len("/usr"):], origin))
	}
	return entries
}

func binPath(name string) string { return path.Join(layout.K3sBinDir, name) }

// hostProgram returns an executable with the content of a file on the host.
func hostProgram(name, file string) (tree.Entry, error) {
	content, err := tree.HostFile(file)
	return tree.File(name, 0o755, content, origin), err
}
