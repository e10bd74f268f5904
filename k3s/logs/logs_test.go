package logs

import (
	"testing"

	"kiln/k3s"
	"kiln/k3s/resolve"
)

func config(text string) *k3s.Config {
	return resolve.Config(k3s.Input{Files: []k3s.File{{Path: k3s.K3s.ConfigFile(), Data: []byte(text)}}})
}

func TestLastError(t *testing.T) {
	for _, c := range []struct{ log, want string }{
		{"Error: unknown flag: --nope\nUsage:\n  kubelet [flags]\n", "unknown flag: --nope"},
		{
			`time="x" level=fatal msg="bad \"hunter2\" for postgres://me:pw@db/k3s"` + "\n",
			`bad "***" for postgres://***db/k3s`,
		},
		{`time="x" level=error msg="Shutdown request received: kubelet exited"`, "kubelet exited"},
		{`time="x" level=info msg="fine"`, ""},
	} {
		if got := LastError(c.log, config("token: hunter2"), "n1"); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
