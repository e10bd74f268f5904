package debian

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestResolve(t *testing.T) {
	a := newSite(t,
		pkg{Name: "libc", Version: "2.41-9"},
		pkg{Name: "libc", Version: "2.41-12+deb13u1", Suite: security},
		pkg{Name: "libc", Version: "2.41-12", Suite: updates},
		pkg{Name: "libc", Version: "2.42~bpo", Suite: backports},
		pkg{Name: "pre", PreDepends: "libc:any (>= 2.41-10)", Depends: "loop"},
		pkg{Name: "loop", Depends: "pre"},
		pkg{Name: "exact", Depends: "libc (= 2.41-9)"},
		pkg{Name: "either", Depends: "absent | gawk | mawk"},
		pkg{Name: "script", Depends: "awk"},
		pkg{Name: "needs-gawk", Depends: "gawk"},
		pkg{Name: "late-mawk", Depends: "script, indirect"},
		pkg{Name: "indirect", Depends: "needs-gawk"},
		pkg{Name: "gawk", Provides: "awk, api (= 5)"},
		pkg{Name: "mawk", Provides: "awk, api", Priority: "required"},
		pkg{Name: "versioned", Depends: "api (>= 4)"},
		pkg{Name: "broken", Depends: "libc (>= 2.42~)"},
		pkg{Name: "linux", Version: "6.12"},
		pkg{Name: "linux", Version: "6.18", Suite: backports, Depends: "linux-6.18, mawk"},
		pkg{Name: "linux-6.18", Suite: backports, Depends: "libc (>= 2.42~)"},
		pkg{Name: "mawk", Version: "2", Suite: backports},
		pkg{Name: "firmware", Component: "non-free-firmware"},
		pkg{Name: "u-boot", Arch: "arm64"},
		pkg{Name: "timesyncd", Provides: "time-daemon", Conflicts: "time-daemon"},
		pkg{Name: "chrony", Provides: "time-daemon", Conflicts: "time-daemon"},
		pkg{Name: "needs-chrony", Depends: "chrony"},
		pkg{Name: "no-gawk", Conflicts: "gawk, libc (<< 2), mawk:i386"},
		pkg{Name: "native", Arch: "amd64"},
		pkg{Name: "no-x32", Conflicts: "native:x32"},
		pkg{Name: "no-amd64", Conflicts: "native:amd64"},
		pkg{Name: "no-mawk", Conflicts: "mawk"},
		pkg{Name: "lib"},
		pkg{Name: "lib-krb5", Provides: "lib", Conflicts: "lib"},
		pkg{Name: "server", Depends: "lib, lib-krb5"},
	).archive()
	for i, test := range []struct{ packages, alone, skip, needs, want, wantErr string }{
		{packages: "pre", want: "libc=2.41-12+deb13u1 loop=1 pre=1"},
		{packages: "libc exact", want: "exact=1 libc=2.41-9"},
		{packages: "either", want: "either=1 gawk=1"},
		{packages: "either mawk", want: "either=1 mawk=1"},
		{packages: "script", want: "mawk=1 script=1"},
		{packages: "late-mawk", want: "gawk=1 indirect=1 late-mawk=1 needs-gawk=1 script=1"},
		{packages: "versioned mawk", want: "gawk=1 mawk=1 versioned=1"},
		{packages: "either", skip: "mawk", want: "either=1"},
		{packages: "script", skip: "mawk", want: "gawk=1 script=1"},
		{packages: "gawk gawk", skip: "gawk", want: "gawk=1"},
		{packages: "loop", alone: "pre", want: "loop=1 pre=1"},
		{packages: "needs-gawk", alone: "needs-gawk", want: "gawk=1 needs-gawk=1"},
		{packages: "linux firmware", want: "firmware=1 linux=6.12"},
		{packages: "linux/backports libc/backports", want: "libc=2.42~bpo linux=6.18 linux-6.18=1 mawk=1"},
		{packages: "linux linux/trixie-backports pre", want: "libc=2.42~bpo linux=6.18 linux-6.18=1 loop=1 mawk=1 pre=1"},
		{packages: "gawk", needs: "timesyncd | time-daemon", want: "gawk=1 timesyncd=1"},
		{packages: "needs-chrony", needs: "timesyncd | time-daemon", want: "chrony=1 needs-chrony=1"},
		{packages: "either no-gawk libc", want: "either=1 libc=2.41-12+deb13u1 mawk=1 no-gawk=1"},
		{packages: "script no-mawk", want: "gawk=1 no-mawk=1 script=1"},
		{packages: "no-mawk", alone: "mawk", want: "mawk=1 no-mawk=1"},
		{packages: "native no-x32", want: "native=1 no-x32=1"},
		{packages: "server", want: "lib-krb5=1 server=1"},
		{packages: "server lib", wantErr: "lib and lib-krb5 conflict"},
		{packages: "native no-amd64", wantErr: "native and no-amd64 conflict"},
		{packages: "chrony timesyncd", wantErr: "the packages chrony and timesyncd conflict"},
		{packages: "needs-gawk no-gawk", wantErr: "the packages no-gawk and gawk conflict"},
		{
			packages: "linux/backports libc",
			wantErr:  `needs libc (>= 2.42~), which the one named does not meet; try "libc/backports"`,
		},
		{packages: "exact pre", wantErr: "which Debian 13 cannot supply"},
		{packages: "broken", wantErr: "package broken needs libc (>= 2.42~), which"},
		{packages: "awk", wantErr: "name one that provides it: gawk, mawk"},
		{packages: "linux-6.18", wantErr: `write "linux-6.18/backports"`},
		{packages: "gawk/backports", wantErr: `leave out "/backports"`},
		{packages: "gawk/sid", wantErr: `only "/backports" may follow`},
		{packages: "u-boot", wantErr: `no package "u-boot" in Debian 13 for amd64`},
		{packages: "Firmware", wantErr: `did you mean "firmware"?`},
	} {
		t.Run(test.packages, func(t *testing.T) {
			req := Request{
				fmt.Sprint(i), "amd64", strings.Fields(test.packages), strings.Fields(test.alone),
				strings.Fields(test.skip), test.needs,
			}
			pins, err := a.Resolve(t.Context(), req)
			if test.wantErr != "" {
				wantError(t, err, test.wantErr)
				return
			}
			var got []string
			for _, p := range pins {
				got = append(got, p.Name+"="+p.Version)
			}
			if err != nil || strings.Join(got, " ") != test.want {
				t.Errorf("got %v, %v; want %s", got, err, test.want)
			}
			if again, err := resolve(req, pins, nil); err != nil || !cmp.Equal(pins, again) {
				t.Errorf("the pins alone give %v, %v", again, err)
			}
		})
	}
}

func TestADroppedPackageDoesNotStayAsADefault(t *testing.T) {
	a := newSite(t,
		pkg{Name: "timesyncd", Provides: "time-daemon", Conflicts: "time-daemon"},
		pkg{Name: "chrony", Provides: "time-daemon", Conflicts: "time-daemon"},
	).archive()
	for _, step := range []struct{ packages, want string }{{"chrony", "chrony"}, {"", "timesyncd"}} {
		req := Request{Set: "root", Arch: "amd64", Packages: strings.Fields(step.packages), Needs: "timesyncd | time-daemon"}
		if pins, err := a.Resolve(t.Context(), req); err != nil || len(pins) != 1 || pins[0].Name != step.want {
			t.Errorf("with %q: got %v, %v; want %s", step.packages, pins, err, step.want)
		}
	}
}

// A lock that resolved otherwise than the index did would fail --locked with nothing changed.
func TestPinsAloneResolveAsTheIndexDid(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	name := func() string { return fmt.Sprintf("%c%d", "pppv"[random.IntN(4)], random.IntN(12)) }
	relation := func() string {
		return name() + []string{"", "", "", " (>= 2)", " (<< 2)", " | " + name(), " | " + name()}[random.IntN(7)]
	}
	resolved := 0
	for range 1000 {
		ix := &index{byName: map[string][]offer{}, providers: map[string][]string{}}
		var list strings.Builder
		for i := range 24 {
			fmt.Fprintf(&list, "Package: p%d\nVersion: %d\nProvides: v%d\nPriority: %s\n"+
				"Filename: f\nSize: 1\nSHA256: %064d\nDepends: %s\n\n",
				i/2, i%2+1, random.IntN(12), priorities[random.IntN(3)], 0,
				strings.Join([]string{relation(), relation()}[:random.IntN(3)], ", "))
		}
		ix.add(list.String(), &release{suite: stable})
		req := Request{Packages: []string{"p0", "p1", "p2"}}
		pins, err := resolve(req, nil, ix)
		if err != nil {
			continue
		}
		resolved++
		if again, err := resolve(req, pins, nil); err != nil || !cmp.Equal(pins, again) {
			t.Fatalf("%v\n%s\n%s", err, cmp.Diff(pins, again), &list)
		}
	}
	if resolved < 300 {
		t.Errorf("only %d archives could be resolved", resolved)
	}
}
