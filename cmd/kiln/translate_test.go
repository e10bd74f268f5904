package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"kiln/internal/cli"
	"kiln/internal/diag"
)

func TestTranslate(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"user-data": "hostname: mine\nk3os: {token: hush, password: pw}", "meta-data": "local-hostname: clouds",
		"typo": "hostnme: x\npassword: pw", "bad": "k3s: {role: boss}",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		args, hostname, token, faultIn string
		status                         int
	}{
		{args: "user-data meta-data", hostname: "mine", token: "********"},
		{args: "--show-secrets user-data -", hostname: "piped", token: "hush"},
		{args: "meta-data", hostname: "clouds", faultIn: "meta-data"}, // nobody can log in
		{args: "typo", faultIn: "typo:1"},
		{args: "--strict typo", faultIn: "typo:1", status: 1},
		{args: "--out refused bad", faultIn: "bad:1", status: 1},
		{args: "missing", faultIn: "missing", status: 1},
		{args: "--spec missing.yaml meta-data", hostname: "clouds", faultIn: "missing.yaml", status: 1},
	} {
		var stdout, stderr strings.Builder
		root := newRootCommand()
		root.SetArgs(strings.Fields("translate --json " + c.args))
		root.SetIn(strings.NewReader("hostname: piped"))
		root.SetOut(&stdout)
		root.SetErr(&stderr)
		status := cli.Run(t.Context(), root)
		var got struct {
			Hostname    string
			Effective   map[string][]string
			Diagnostics diag.List
		}
		if err := json.Unmarshal([]byte(stdout.String()), &got); err != nil {
			t.Fatalf("%s: %v\n%s", c.args, err, &stderr)
		}
		faultIn := ""
		for _, d := range got.Diagnostics {
			faultIn += d.String()
		}
		if status != c.status || got.Hostname != c.hostname || strings.Join(got.Effective["token"], "") != c.token ||
			faultIn != c.faultIn {
			t.Errorf("%s: status %d\n%s%s", c.args, status, &stdout, &stderr)
		}
	}
	if _, err := os.Stat("refused"); err == nil {
		t.Error("a refused config was written out")
	}
}
