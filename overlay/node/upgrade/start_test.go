//go:build linux

package upgrade

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"kiln/internal/layout"
	"kiln/overlay/boot/bootpart"
)

func TestTheInitFindsItsTrial(t *testing.T) {
	for _, family := range families {
		m, n, images := series(t, family)
		if m.init.OnTrial() {
			t.Errorf("%s: a first boot is a trial", family)
		}
		m.prepare(n, images[1], Conditions{Deadline: 3 * time.Minute})
		// An init that finds no disk can only go by this.
		line, selected := m.clone().load()
		early := bootpart.Start{Trial: layout.ParseTrial(line), Selected: selected}
		if early.OnTrial() == (family == secureUBoot) {
			t.Errorf("%s: before its disk is found, the init knows %+v", family, early)
		}
		m.pass(images[1])
		if want := (layout.Trial{Deadline: 3 * time.Minute, Fallback: n.entry()}); m.init.Trial != want {
			t.Errorf("%s: the init has found %+v, want %+v", family, m.init, want)
		}
		if m.wantDefault(images[1]); m.init.OnTrial() {
			t.Errorf("%s: the boot after a trial is one too", family)
		}
	}
}

func TestATrialNeedsNoOptionsInItsEntry(t *testing.T) {
	m, n, images := series(t, uefi)
	m.prepare(n, images[1], Conditions{})
	withoutOptions, _, _ := strings.Cut(m.read(trialEntry), "options ")
	m.write(trialEntry, withoutOptions)
	if m.pass(images[1]); m.init.Deadline != defaultDeadline {
		t.Errorf("the init has found %+v", m.init)
	}
}

func TestAnEntryThatWasNotStartedMakesNoTrial(t *testing.T) {
	m, n, images := series(t, secureUBoot)
	m.prepare(n, images[1], Conditions{})
	must(t, os.Remove(m.path("boot/ubootefi.var")))
	if m.wantDefault(images[0]); m.init.OnTrial() {
		t.Errorf("the old image's init has found %+v", m.init)
	}
}

func TestATrialWhoseEntryIsLostFails(t *testing.T) {
	start := bootpart.Start{Selected: "kiln-trial.conf"}
	empty := func(work func(bootpart.Partition) error) error { return work(bootpart.Partition{Dir: t.TempDir()}) }
	wantError(t, start.Begin("kiln-0123456789abcdef", empty, empty), "the boot entry of this trial")
}

// The first release writes this entry, and its init reads nothing but these options.
func TestTrialsToAndFromTheFirstRelease(t *testing.T) {
	m, n, images := series(t, uefi)
	m.prepare(n, images[1], Conditions{})
	entry := fmt.Sprintf("title kiln, on trial\nefi /EFI/Linux/kiln-%.16s.efi\n"+
		"options kiln.trial=600 kiln.fallback=kiln-%.16s systemd.crash_action=reboot kiln.roothash=%s kiln.rootblocks=%d\n",
		images[1].RootHash, images[0].RootHash, images[1].RootHash, images[1].RootBlocks)
	if comment, rest, _ := strings.Cut(m.read(trialEntry), "\n"); rest != entry || !strings.HasPrefix(comment, "#") {
		t.Errorf("the entry is\n%s", m.read(trialEntry))
	}
	m.write(trialEntry, entry)
	if m.pass(images[1]); m.init.Deadline != 10*time.Minute || m.init.Fallback != n.entry() {
		t.Errorf("the init has found %+v", m.init)
	}
}
