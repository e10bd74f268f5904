package distribution

import (
	"fmt"
	"slices"

	"kiln/image/root/tree"
)

// k3sCommand does for users what the release binary's launcher does: the program behind it knows
// its tools only by the name that it is called with, and finds its helpers only on PATH.
const k3sCommand = `#!/bin/sh
bin=%s
case "${1-}" in
kubectl | crictl | ctr)
	tool=$1
	shift
	exec "$bin/$tool" "$@"
	;;
esac
PATH="$bin:$PATH:$bin/aux" exec "$bin/%s" "$@"
`

// commands returns what users need to run k3s and its tools, given the source's entries.
func (in Input) commands(have []tree.Entry) []tree.Entry {
	d := in.Spec.Distribution()
	name := string(d.Name)
	entries := []tree.Entry{
		tree.File("/usr/bin/"+name, 0o755, tree.Text(fmt.Sprintf(k3sCommand, d.BinDir, name)), origin),
		tree.File("/etc/crictl.yaml", 0o644, tree.Text("runtime-endpoint: unix://"+d.ContainerdSocket+"\n"), origin),
	}
	for _, tool := range []string{"kubectl", "crictl", "ctr"} {
		if !slices.ContainsFunc(have, func(e tree.Entry) bool { return e.Path == in.binPath(tool) }) {
			entries = append(entries, tree.Symlink(in.binPath(tool), name, origin))
		}
		entries = append(entries, tree.Symlink("/usr/bin/"+tool, ".."+in.binPath(tool)[len("/usr"):], origin))
	}
	return entries
}

// hostProgram returns an executable with the content of a file on the host.
func hostProgram(name, file string) (tree.Entry, error) {
	content, err := tree.HostFile(file)
	return tree.File(name, 0o755, content, origin), err
}
