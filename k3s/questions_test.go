package k3s

import (
	"strings"
	"testing"

	"kiln/internal/manifest"
)

// given returns the Config of a command line.
func given(line string) *Config {
	args := strings.Fields(line)
	return &Config{Role: Role(args[0]), Settings: settingsOf(args)}
}

func TestDatastore(t *testing.T) {
	for line, want := range map[string]Datastore{
		"server":                                   SQLite,
		"server --cluster-init":                    Etcd,
		"server --server u":                        Etcd,
		"server --server u --disable-etcd":         NoDatastore,
		"agent --server u":                         NoDatastore,
		"server --datastore-endpoint u":            External,
		"server --datastore-endpoint u --server u": External,
	} {
		if got := given(line).Datastore(); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestDeletes(t *testing.T) {
	c := given("server --disable servicelb,a --disable b/c --disable-cloud-controller")
	for rel, want := range map[string]bool{
		"a.yaml": true, "x/a.yml": true, "a/x.yaml": true, "b/c/x.yaml": true, "ccm.yaml": true,
		"ab.yaml": false, "a.b.yaml": false, "b/x.yaml": false,
	} {
		if got := c.Deletes(rel); got != want {
			t.Errorf("%s: got %v", rel, got)
		}
	}
}

func TestImportSettingsKeepTheirStoredForm(t *testing.T) {
	got := given("server --snapshotter native --airgap-extra-registry a --airgap-extra-registry b").ImportSettings()
	if got != "[native] [] [a b]" {
		t.Errorf("got %s", got)
	}
}

func TestRecordsThatNameNoDistributionAreK3s(t *testing.T) {
	if Of(nil) != K3s || Of(&manifest.Manifest{}) != K3s || new(Config).Distribution() != K3s {
		t.Error("the distribution is not k3s")
	}
}

func TestFillManifest(t *testing.T) {
	const template = "%{CLUSTER_DNS}% %{CLUSTER_DNS_LIST}% %{CLUSTER_DNS_IPFAMILYPOLICY}% %{CLUSTER_DOMAIN}% " +
		"%{DEFAULT_LOCAL_STORAGE_PATH}% %{SYSTEM_DEFAULT_REGISTRY}%x %{PREFERRED_ADDRESS_TYPES}% %{KUBERNETES_API}%"
	for _, c := range []struct{ args, want string }{
		{
			"--data-dir /data",
			"10.43.0.10 [10.43.0.10] SingleStack cluster.local /data/storage x InternalIP,ExternalIP,Hostname " +
				"%{KUBERNETES_API}%",
		},
		{"--service-cidr 10.9.3.4/16,fd01::/112", "10.9.0.10 [10.9.0.10,fd01::a] RequireDualStack"},
		{
			"--cluster-dns 10.43.0.53 --cluster-domain lan --default-local-storage-path /srv",
			"10.43.0.53 [10.43.0.53] SingleStack lan /srv",
		},
		{"--node-ip fd02::1", "fd00:43::a [fd00:43::a]"},
		{"--system-default-registry r.example --flannel-external-ip", " r.example/x ExternalIP,InternalIP"},
		{`--default-local-storage-path /a"b`, "holds a quote"},
		{"--cluster-dns dns", `cluster-dns "dns" is not an IP address`},
	} {
		got, err := given("server " + c.args).FillManifest([]byte(template))
		if err != nil {
			got = []byte(err.Error())
		}
		if !strings.Contains(string(got), c.want) {
			t.Errorf("with %s: got %q, want %q in it", c.args, got, c.want)
		}
	}
}
