package datasource

import (
	"os"
	"strings"
	"testing"

	"kiln/internal/layout"
	"kiln/overlay/config/plan"
)

// WithCloud serves the tests that also import the translator: a node whose config names a cloud on loopback.
func WithCloud(t *testing.T, name string, files tree) Options {
	m := newMachine(t)
	m.MetadataURL, m.Named = serve(t, files, cloudCases[name].admit).URL, []string{name}
	return m.Options
}

// WithBootPartition is WithCloud for files on the node's own boot partition.
func WithBootPartition(t *testing.T, files tree) Options {
	m := newMachine(t)
	m.bootPartition(files)
	return m.Options
}

func (m *machine) bootPartition(files tree) {
	m.fat("mmcblk0p1", "KILN_BOOT", "32", "40000", files)
	writeTree(m.t, m.Root, tree{layout.BootFile: `{"bootDevice": "/dev/mmcblk0p1"}`})
}

func TestKeptIncludes(t *testing.T) {
	s, m := serve(t, tree{"/a?k=S3CRET": "a", "/once": "o", "/big": strings.Repeat("x", 16<<20)}, nil), newMachine(t)
	p := &plan.Plan{InstanceID: "1", Includes: []plan.Include{{URL: s.URL + "/a?k=S3CRET"}, {URL: s.URL + "/once",
		Once: true}}}
	m.Translate = func([]plan.Source) *plan.Plan { return p }
	load := func(requests int32) {
		t.Helper()
		s.requests.Store(0)
		if m.expect("", s.URL+"/a: a", s.URL+"/once: o"); s.requests.Load() != requests {
			t.Errorf("%d requests, want %d", s.requests.Load(), requests)
		}
	}
	m.Network = false
	m.expect("cannot include " + s.URL + "/a: the network is not up yet")
	m.Network = true
	load(2)
	load(1)

	named := p.Includes
	p.Includes = nil
	m.expect("")
	p.Includes = named
	load(1)
	p.InstanceID = "2"
	load(2)

	p.Includes = []plan.Include{named[0], named[1], {URL: s.URL + "/big"}}
	m.expect("larger than the limit", s.URL+"/a: a", s.URL+"/once: o")
	p.Includes = named

	m.Network = false
	load(0)
	m.Network = true
	s.down.Store(true)
	if load(1); len(m.warnings) != 1 || strings.Contains(m.warnings[0], "S3CRET") {
		t.Errorf("warnings = %q", m.warnings)
	}
}

func TestASettledNodeTakesNoNewKind(t *testing.T) {
	for name, attach := range map[string]func(*machine){
		"nocloud": func(m *machine) { m.fat("vdb", "cidata", "12", "512", tree{"user-data": "late"}) },
		"configdrive": func(m *machine) {
			m.fat("vdb", "config-2", "12", "512", tree{openStackDir + "meta_data.json": "{}"})
		},
		"fw_cfg": func(m *machine) { writeTree(m.t, m.Root+fwCfgDir, tree{"user-data/raw": "late"}) },
		"boot":   func(m *machine) { m.bootPartition(tree{"user-data": "late"}) },
		"openstack": func(m *machine) {
			m.firmware(cloudCases["openstack"].firmware)
			m.MetadataURL = serve(m.t, cloudCases["openstack"].files, nil).URL
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.Settled = true
			attach(m)
			if m.expect(""); len(m.warnings) != 1 || !strings.Contains(m.warnings[0], "add "+name+" to") {
				t.Errorf("warnings = %q", m.warnings)
			}
			// Once it has been named and read, it is the node's own.
			for _, m.Named = range [][]string{{name}, nil} {
				if sources, err := Load(t.Context(), m.Options); len(sources) == 0 || err != nil || len(m.warnings) > 1 {
					t.Errorf("with %q named: %v, %v, %q", m.Named, sources, err, m.warnings)
				}
			}
		})
	}
}

func TestASettledNodeKeepsItsKind(t *testing.T) {
	m := newMachine(t)
	m.Settled = true
	// The record is as the first release wrote it.
	must(t, os.WriteFile(m.Dir+"/"+keptFile,
		[]byte(`{"format":1,"data":[{"key":"local","sources":[
			{"name":"config-2/user-data","kind":"config","data":"b2xk"}]}]}`), 0o600))
	m.fat("vdb", "cidata", "12", "512", tree{"user-data": "a workload's"})
	m.expect("", "config-2/user-data: old")
	m.iso("sr0", "config-2", tree{openStackDir + "meta_data.json": "{}", openStackDir + "user_data": "new"}, "-r")
	m.expect("", "config-2/meta-data: {}", "config-2/user-data: new")
}

func TestBootPartition(t *testing.T) {
	m := newMachine(t)
	m.fat("sda1", "KILN_BOOT", "12", "512", tree{"user-data": "another disk's"})
	m.bootPartition(tree{"config.txt": "", "firstrun.sh": "x"})
	if m.expect(""); len(m.warnings) != 1 || !strings.Contains(m.warnings[0], "firstrun.sh") {
		t.Errorf("warnings = %q", m.warnings)
	}
	m = newMachine(t)
	m.bootPartition(tree{"meta-data": "m", "network-config": "n"})
	m.expect("", "boot/meta-data: m", "boot/network-config: n")
}
