package datasource

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"kiln/overlay/config/plan"
)

// server serves files on loopback, by path and query.
type server struct {
	*httptest.Server
	down     atomic.Bool
	requests atomic.Int32
}

// serve starts a server. If admit is not nil, it may answer a request itself and return false.
func serve(t *testing.T, files tree, admit func(http.ResponseWriter, *http.Request) bool) *server {
	s := &server{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		text, ok := files[r.URL.RequestURI()]
		switch {
		case s.down.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case admit != nil && !admit(w, r):
		case !ok:
			http.NotFound(w, r)
		default:
			fmt.Fprint(w, text)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func (m *machine) firmware(values tree) { writeTree(m.t, m.Root+"/sys/class/dmi/id", values) }

func needsHeader(name, value string) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get(name) != value {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return r.Header.Get(name) == value
	}
}

func imdsV2(w http.ResponseWriter, r *http.Request) bool {
	if r.Method == http.MethodPut && r.URL.Path == "/latest/api/token" &&
		r.Header.Get("X-aws-ec2-metadata-token-ttl-seconds") != "" {
		fmt.Fprint(w, "session")
		return false
	}
	return needsHeader("X-aws-ec2-metadata-token", "session")(w, r)
}

const commonMeta = `meta-data: { "instance-id": "42", "local-hostname": "node", "public-keys": [ "key a", "key b" ] }`

var cloudCases = map[string]struct {
	firmware, files tree
	admit           func(http.ResponseWriter, *http.Request) bool
	want            []string
}{
	"aws": {
		firmware: tree{"sys_vendor": "Amazon EC2\n"}, admit: imdsV2,
		files: tree{
			"/latest/meta-data/instance-id": "42", "/latest/meta-data/local-hostname": "node other.domain",
			"/latest/user-data":                           "u",
			"/latest/meta-data/public-keys/":              "0=a\n1=b",
			"/latest/meta-data/public-keys/0/openssh-key": "key a\n", "/latest/meta-data/public-keys/1/openssh-key": "key b\n",
		},
		want: []string{commonMeta, "user-data: u"},
	},
	"gcp": {
		firmware: tree{"product_name": "Google Compute Engine\n"}, admit: needsHeader("Metadata-Flavor", "Google"),
		files: tree{
			"/computeMetadata/v1/instance/id": "42", "/computeMetadata/v1/instance/hostname": "node",
			"/computeMetadata/v1/instance/attributes/?recursive=true": `{"ssh-keys": "me:key a", "user-data": "dQ==", ` +
				`"user-data-encoding": "base64"}`,

			"/computeMetadata/v1/project/attributes/?recursive=true": `{"ssh-keys": "us:key b\nweb:key c google-ssh ` +
				`{\"expireOn\":\"2020\"}"}`,
		},
		want: []string{
			`meta-data: { "instance-id": "42", "local-hostname": "node", "public-keys-data": [ "me:key a", "us:key b" ] }`,
			"user-data: u",
		},
	},
	"openstack": {
		firmware: tree{"product_name": "OpenStack Nova\n"},
		files: tree{

			"/openstack/latest/meta_data.json": `{"uuid": "42", "hostname": "node", "public_keys": {"z": "key b\n", ` +
				`"a": "key a"}}`,

			"/openstack/latest/vendor_data.json": `{"cloud-init": "v"}`, "/openstack/latest/user_data": "u",
		},
		want: []string{commonMeta, "vendor-data: v", "user-data: u"},
	},
	"hetzner": {
		firmware: tree{"sys_vendor": "Hetzner\n"},
		files: tree{
			"/hetzner/v1/metadata": "instance-id: 42\nhostname: node\npublic-keys: [key a, key b]\n" +
				"network-config: {version: 1}\nvendor_data: v",
			"/hetzner/v1/userdata": base64.StdEncoding.EncodeToString([]byte("u")),
		},
		want: []string{commonMeta, "network-config: {version: 1}", "vendor-data: v", "user-data: u"},
	},
	"digitalocean": {
		firmware: tree{"sys_vendor": "DigitalOcean\n"},
		files: tree{"/metadata/v1.json": `{"droplet_id": 42, "hostname": "node", "public_keys": ["key a", "key b"], ` +
			`"user_data": "u", "vendor_data": "v"}`},
		want: []string{commonMeta, "vendor-data: v", "user-data: u"},
	},
}

func TestClouds(t *testing.T) {
	for name, c := range cloudCases {
		t.Run(name, func(t *testing.T) {
			var want []string
			for _, source := range c.want {
				want = append(want, name+"/"+source)
			}
			s, m := serve(t, c.files, c.admit), newMachine(t)
			m.MetadataURL = s.URL
			m.firmware(tree{"sys_vendor": "QEMU", "product_uuid": "ec2aaaaa-0000", "product_serial": "7"})
			m.expect("")
			m.firmware(c.firmware)
			m.Named = []string{"none"}
			m.expect("")
			m.Named, m.Network = nil, false
			m.expect("the network is not up yet")
			if n := s.requests.Load(); n > 0 {
				t.Fatalf("%d requests before the cloud was known and the network up", n)
			}

			m.Network = true
			s.down.Store(true)
			m.expect("503")
			s.down.Store(false)
			m.expect("", want...)
			s.down.Store(true)
			m.expect("", want...)
			m.Network = false
			m.expect("", want...)

			s.down.Store(false)
			named := newMachine(t)
			named.MetadataURL, named.Named = s.URL, []string{"cdrom", "EC2", "openstack", name}
			named.expect("", want...)
		})
	}
}

func TestMetadataGoesNowhereElse(t *testing.T) {
	elsewhere := serve(t, nil, nil)
	s := serve(t, nil, func(w http.ResponseWriter, r *http.Request) bool {
		http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
		return false
	})
	m := newMachine(t)
	m.MetadataURL, m.Named = s.URL, []string{"aws"}
	m.expect("307")
	if elsewhere.requests.Load() > 0 || direct.Transport.(*http.Transport).Proxy != nil {
		t.Error("a metadata request can leave the link")
	}
}

func TestADriveBeatsADetectedCloud(t *testing.T) {
	m := newMachine(t)
	m.firmware(tree{"product_name": "OpenStack Compute"})
	m.iso("sr0", "config-2", tree{
		"openstack/latest/meta_data.json": `{"uuid": "42"}`, "openstack/latest/user_data": "u",
	}, "-r", "-J")
	m.expect("", `config-2/meta-data: { "instance-id": "42" }`, "config-2/user-data: u")
}

func TestACloudsConfigCanNameAURL(t *testing.T) {
	s, m := serve(t, tree{"/metadata/v1.json": `{"droplet_id": 42}`, "/more.yaml": "u"}, nil), newMachine(t)
	m.firmware(tree{"sys_vendor": "DigitalOcean"})
	m.MetadataURL, m.Named = s.URL, []string{s.URL + "/more.yaml"}
	m.expect("", `digitalocean/meta-data: { "instance-id": "42" }`, s.URL+"/more.yaml: u")
}

func TestSeedURLs(t *testing.T) {
	s := serve(t, tree{
		"/a/user-data": "u", "/a/meta-data": "m", "/SN%201/user-data": "by serial", "/node.yaml?key=S3CRET": "lone",
		"/user-data.txt": "pattern", "/page.yaml": "<!DOCTYPE html><p>Sign in",
	}, nil)
	seed := []string{s.URL + "/a/meta-data: m", s.URL + "/a/user-data: u"}

	m := newMachine(t)
	m.Cmdline = `quiet "ds=nocloud-net;s=` + s.URL + `/a;h=node" ro`
	m.expect("", append([]string{`ds=nocloud/meta-data: { "local-hostname": "node" }`}, seed...)...)

	m = newMachine(t)
	m.firmware(tree{"product_serial": "ds=nocloud;s=" + s.URL + "/a/\n"})
	m.Named = []string{"nocloud", s.URL + "/a/"}
	m.expect("", seed...)

	m = newMachine(t)
	m.iso("sr0", "cidata", tree{"meta-data": "seedfrom: " + s.URL + "/a/"}, "-r")
	m.expect("", append([]string{"cidata/meta-data: seedfrom: " + s.URL + "/a/"}, seed...)...)

	m = newMachine(t)
	m.firmware(tree{"chassis_serial": "SN 1"})
	writeTree(t, m.Root, tree{"srv/seed/user-data": "folder"})
	m.Named = []string{
		s.URL + "/__dmi.chassis-serial-number__/", s.URL + "/node.yaml?key=S3CRET", s.URL + "/%s.txt", "file:///srv/seed",
	}
	m.expect("", s.URL+"/SN%201/user-data: by serial", s.URL+"/node.yaml: lone", s.URL+"/user-data: pattern",
		"file:///srv/seed/user-data: folder")

	for url, want := range map[string]string{
		s.URL + "/page.yaml": "web page", s.URL + "/b/": "no file user-data", "ftp://127.0.0.1/": "must start with",
	} {
		m.Named = []string{url}
		m.expect(want)
	}
}

func TestTheCommandLineBeatsTheSerialNumber(t *testing.T) {
	m := newMachine(t)
	m.firmware(tree{"product_serial": "ds=nocloud;h=serial;i=42\n"})
	m.Cmdline = "ds=nocloud;h=kernel;i="
	m.expect("", `ds=nocloud/meta-data: { "instance-id": "42", "local-hostname": "kernel" }`)
}

func TestLateServer(t *testing.T) {
	s, m := serve(t, tree{"/c.yaml?key=S3CRET": "u"}, nil), newMachine(t)
	m.Named = []string{strings.Replace(s.URL, "//", "//me:S3CRET@", 1) + "/c.yaml?key=S3CRET"}
	s.down.Store(true)
	m.expect("cannot read " + s.URL + "/c.yaml: the server answers 503")
	s.down.Store(false)
	m.expect("", s.URL+"/c.yaml: u")
	s.Close()
	m.expect("", s.URL+"/c.yaml: u")
	if len(m.warnings) != 1 || strings.Contains(m.warnings[0], "S3CRET") {
		t.Errorf("warnings = %q", m.warnings)
	}
	m.Named = nil
	m.expect("")
}

func TestEveryCloudThatAConfigCanNameIsRead(t *testing.T) {
	if !slices.EqualFunc(clouds, plan.Clouds, func(c cloud, name string) bool { return c.name == name }) {
		t.Errorf("the clouds differ from %q", plan.Clouds)
	}
}
