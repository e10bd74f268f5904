package nettrial

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"kiln/overlay/config/plan"
)

var everybody = Reach{Gateway: Answers, Gateway6: Answers, Owner: OnLink}

// rig is a node whose network config is one word, and a site that says whom each word reaches.
type rig struct {
	*Trial
	t          *testing.T
	path       string
	now        time.Time
	site       map[string]Reach
	config, on string
	switches   int
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, path: filepath.Join(t.TempDir(), "network.json"), now: time.Unix(1e9, 0), config: "old"}
	r.site = map[string]Reach{"old": everybody, "new": everybody}
	r.reboot()
	r.run(time.Minute)
	return r
}

func (r *rig) reboot() {
	r.Trial = New(r.path, func(context.Context) Reach { return maps.Clone(r.site[r.on]) })
	r.on = ""
	r.apply()
}

func (r *rig) apply() {
	p := r.Choose(r.t.Context(), &plan.Plan{
		Files: []plan.File{{Path: "/etc/motd"}, {Path: "/etc/systemd/network/a.network", Content: []byte(r.config)}},
		Units: []string{"other.service", "wpa_supplicant@" + r.config},
	})
	if on := string(p.Files[1].Content); on != r.on {
		r.on, r.switches = on, r.switches+1
	}
	if len(p.Files) != 2 || fmt.Sprint(p.Units) != "[other.service wpa_supplicant@"+r.on+"]" {
		r.t.Errorf("the plan is %+v", p)
	}
}

func (r *rig) edit(config string) {
	r.config, r.switches = config, 0
	r.apply()
}

func (r *rig) run(d time.Duration) {
	for end := r.now.Add(d); r.now.Before(end); r.now = r.now.Add(5 * time.Second) {
		if r.Step(r.t.Context(), r.now) {
			r.apply()
		}
	}
}

// expect lets time pass, and checks the config in force and what is said of it.
func (r *rig) expect(after time.Duration, on, fault string) {
	r.t.Helper()
	r.run(after)
	if got := r.Faults().String(); r.on != on || !strings.Contains(got, fault) || fault == "" && got != "" {
		r.t.Errorf("the node is on %q and says %q, want %q and %q", r.on, got, on, fault)
	}
}

const goingBack = 90 * time.Second

func TestSoundChangeStays(t *testing.T) {
	r := newRig(t)
	r.site["new"] = Reach{Gateway: Answers, Owner: Answers}
	r.edit("new")
	r.expect(settleTime/2, "new", "on trial")
	r.expect(settleTime, "new", "")
	r.edit("wrong")
	r.expect(goingBack, "new", "went back")
}

func TestLossOfAnyPeerGoesBack(t *testing.T) {
	for lost, reach := range map[string]Reach{
		"its gateway and its owner;": {Gateway6: Answers},
		"its gateway;":               {Gateway: OnLink, Owner: OnLink},
		"its owner;":                 {Gateway: Answers},
	} {
		r := newRig(t)
		r.site["new"] = reach
		r.edit("new")
		r.expect(goingBack, "old", "did not reach "+lost)
		r.expect(time.Hour, "old", "went back")
		if r.switches != 2 || !r.Settled() || r.Passing() {
			t.Errorf("%d switches, in state %d", r.switches, r.state)
		}

		// The owner's machine is off at the next boot, which is no reason for another try.
		r.site["old"], r.switches = Reach{Gateway: Answers}, 0
		r.reboot()
		r.expect(time.Hour, "old", "went back")
		if r.switches != 1 {
			t.Errorf("%d switches after the reboot", r.switches)
		}
		r.edit("old")
		r.expect(0, "old", "")
	}
}

func TestChangeSeenAtBootGoesBack(t *testing.T) {
	for _, cutShort := range []bool{false, true} {
		r := newRig(t)
		if r.config = "wrong"; cutShort {
			r.apply()
			r.run(settleTime)
		}
		r.reboot()
		r.expect(0, "wrong", "on trial")
		r.expect(goingBack, "old", "second try")
		r.expect(secondTry+goingBack, "old", "try it again")
		r.switches = 0
		if r.run(time.Hour); r.switches > 0 {
			t.Errorf("%d more switches", r.switches)
		}
	}
}

func TestSecondEditIsJudgedByTheGoodConfig(t *testing.T) {
	r := newRig(t)
	r.site["half"] = Reach{Gateway: Answers}
	r.site["half again"] = r.site["half"]
	r.edit("half")
	r.run(settleTime)
	r.edit("half again")
	r.expect(goingBack, "old", "its owner")
}

// However long the network is down, and wherever in the turns it comes back, the right config wins.
func TestOutageDecidesNothing(t *testing.T) {
	for outage := 20 * time.Second; outage < 20*time.Minute; outage += 35 * time.Second {
		for config, want := range map[string]string{"new": "new", "wrong": "old"} {
			r := newRig(t)
			site := r.site
			r.site = nil
			r.edit(config)
			r.run(outage)
			r.site = site
			if r.run(30 * time.Minute); r.on != want || !r.Settled() {
				t.Errorf("after an outage of %v, %q left the node on %q: %s", outage, config, r.on, r.Faults())
			}
		}
	}
}

func TestOutageDuringTheTrial(t *testing.T) {
	r := newRig(t)
	site := r.site
	r.edit("new")
	r.site = nil
	r.run(2 * time.Minute)
	r.site = site
	r.expect(time.Minute, "old", "second try")
	r.expect(secondTry, "new", "")
}

func TestOutageLetsK3sStart(t *testing.T) {
	r := newRig(t)
	r.site = nil
	r.reboot()
	if r.expect(time.Hour, "old", ""); r.Passing() {
		t.Error("a config that has not changed is on trial")
	}
	r.edit("new")
	if r.expect(2*goingBack, "new", "on trial"); r.Passing() {
		t.Error("k3s is still held back")
	}
}

func TestDeliberateMove(t *testing.T) {
	r := newRig(t)
	r.edit("elsewhere")
	r.expect(goingBack, "old", "--keep-network")
	r.Retry()
	r.apply()
	r.expect(0, "elsewhere", "on trial")
	r.expect(goingBack, "old", "went back")
	r.Keep()
	r.apply()
	r.reboot()
	r.expect(time.Hour, "elsewhere", "")
}

func TestMachineIsCarriedElsewhere(t *testing.T) {
	for _, triedFirst := range []bool{false, true} {
		r := newRig(t)
		if r.config = "elsewhere"; triedFirst {
			r.apply()
			r.expect(goingBack, "old", "went back")
		}
		r.site = map[string]Reach{"elsewhere": {Gateway: OnLink}}
		r.reboot()
		r.expect(6*time.Minute, "elsewhere", "")
	}
}

func TestNobodyToLose(t *testing.T) {
	r := newRig(t)
	r.site, r.path = nil, r.path+"2"
	r.reboot()
	r.edit("new")
	r.expect(0, "new", "")
}

func TestUnreadableRecordStaysAndGuardsThisBoot(t *testing.T) {
	const later = `{"format": 99}`
	r := newRig(t)
	if err := os.WriteFile(r.path, []byte(later), 0o600); err != nil {
		t.Fatal(err)
	}
	r.reboot()
	r.edit("wrong")
	r.expect(goingBack, "old", "format 99")
	if text, _ := os.ReadFile(r.path); string(text) != later {
		t.Errorf("the record is now %s", text)
	}
}

func TestPeersAreRead(t *testing.T) {
	routes := `[{"dst":"default","gateway":"192.0.2.1","dev":"eth0"}, {"dst":"default","dev":"kiln0"},
		{"dst":"default","via":{"family":"inet6","host":"fe80::2"},"dev":"eth1"},
		{"dst":"default","nexthops":[{"gateway":"fe80::1","dev":"eth0"},{"gateway":"2001:db8::1","dev":"eth1"}]}]`
	if got := fmt.Sprint(gateways([]byte(routes))); got != "[192.0.2.1 fe80::2%eth1 fe80::1%eth0 2001:db8::1]" {
		t.Errorf("the gateways are %s", got)
	}
	log := `Accepted publickey for rancher from 192.0.2.7 port 50000 ssh2: ED25519 SHA256:x
Invalid user admin from 192.0.2.66 port 1
Accepted publickey for rancher from ::1 port 50001 ssh2
Accepted password for ann from 2001:db8::7 port 50002 ssh2
Accepted password for ann from 2001:db8::7 port 50003 ssh2
`
	if got := fmt.Sprint(owners([]byte(log))); got != "[2001:db8::7 192.0.2.7]" {
		t.Errorf("the owners are %s", got)
	}
}
