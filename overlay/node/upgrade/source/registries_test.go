package source

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSourcesFollowRegistriesYAML(t *testing.T) {
	const file = `
mirrors:
  registry.example:
    endpoint: [mirror.example, "http://10.0.0.1:5000/v2/cache/", "localhost:5000"]
    rewrite: {"^os/(.*)": "copies/$1"}
  "*": {endpoint: ["https://any.example"]}
configs:
  mirror.example: {auth: {username: puller, password: 0123}}
`
	for _, c := range []struct {
		reference   string
		mirrorsOnly bool
		want        string
	}{
		{"registry.example/os/edge:1", false, "puller:0123@https://mirror.example/v2/copies/edge " +
			"http://10.0.0.1:5000/v2/cache/copies/edge " +
			"http://localhost:5000/v2/copies/edge https://registry.example/v2/os/edge"},
		{"me/edge", false, "https://any.example/v2/me/edge https://registry-1.docker.io/v2/me/edge"},
		{"other.example/edge", true, "https://any.example/v2/edge"},
		{"any.example/edge", false, "https://any.example/v2/edge"},
	} {
		sources, err := Network{Registries: []byte(file), MirrorsOnly: c.mirrorsOnly}.sources(c.reference)
		must(t, err)
		var got []string
		for _, s := range sources {
			login, err := s.Login.Authorization()
			must(t, err)
			user := strings.TrimPrefix(login.Username+":"+login.Password+"@", ":@")
			got = append(got, user+s.Base.JoinPath(s.Repository).String())
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q", c.reference, got)
		}
	}
	const noAuthority = "configs: {x: {tls: {ca_file: " + os.DevNull + "/none}}}\nmirrors: {'*': {endpoint: [x]}}"
	_, err := Network{Registries: []byte(noAuthority)}.sources("edge")
	if err == nil || !strings.Contains(err.Error(), "settings of x in registries.yaml") {
		t.Errorf("a missing authority gives %v", err)
	}
}

func TestAnEmptyMirrorHidesTheWildcard(t *testing.T) {
	const file = "mirrors:\n  registry.example:\n  '*': {endpoint: [any.example]}\nconfigs:\n  registry.example:\n"
	sources, err := Network{Registries: []byte(file)}.sources("registry.example/edge")
	must(t, err)
	if len(sources) != 1 || sources[0].Base.Host != "registry.example" {
		t.Errorf("got %d sources, the first at %s", len(sources), sources[0].Base)
	}
}

func TestSecretsAreEveryKindOfLogin(t *testing.T) {
	const file = "configs:\r\n  a: {auth: {username: puller, password: 0123}}\r\n" +
		"  b: {auth: {auth: dTpw, identity_token: yes}}\r\n  c:\r\n"
	got := slices.DeleteFunc(Network{Registries: []byte(file)}.Secrets(), func(s string) bool { return s == "" })
	if slices.Sort(got); !slices.Equal(got, []string{"0123", "dTpw", "yes"}) {
		t.Errorf("got %q", got)
	}
}
