package accounts

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"kiln/image/input/debian"
	"kiln/image/root/tree"
	"kiln/internal/diag"
	"kiln/internal/layout"
)

// scriptAccounts are the accounts that packages make with adduser, in the syntax of sysusers.d.
var scriptAccounts = map[string]string{
	"avahi-daemon":             `u avahi - "Avahi mDNS daemon" /run/avahi-daemon`,
	"chrony":                   `u _chrony - "Chrony daemon" /var/lib/chrony`,
	"dnsmasq-base":             "u dnsmasq -:nogroup - /var/lib/misc",
	"nfs-common":               "u statd -:nogroup - /var/lib/nfs",
	"openssh-client":           "g _ssh",
	"prometheus-node-exporter": "u prometheus - - /var/lib/prometheus",
	"rpcbind":                  "u _rpc -:nogroup - /run/rpcbind",
	"tcpdump":                  "u tcpdump - - /nonexistent",
	"tpm-udev":                 "u tss - - /var/lib/tpm",
	"uuid-runtime":             "u uuidd - - /run/uuidd",
	"wpasupplicant":            "g netdev",
}

var loginAccount = fmt.Sprintf("u %[1]s %[2]d - %[3]s /bin/bash\nm %[1]s sudo\nm %[1]s adm\nm %[1]s systemd-journal",
	layout.LoginUser, layout.LoginID, LoginHome)

var (
	sysusersWord = regexp.MustCompile(`"[^"]*"|'[^']*'|\S+`)
	accountName  = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]{0,30}$`)
)

// sysusersLine is a line of sysusers.d(5). A field given as - is empty.
type sysusersLine struct {
	at                                   diag.Pos
	kind, name, id, comment, home, shell string
}

// sysusersLines returns all lines. The first for a name counts, so those of /etc lead.
func sysusersLines(root *tree.Tree, packages []debian.Package) ([]sysusersLine, error) {
	files := map[string]string{}
	for _, dir := range []string{"/usr/lib/sysusers.d", "/etc/sysusers.d"} {
		for _, e := range root.Under(dir) {
			if path.Ext(e.Path) == ".conf" {
				files[path.Base(e.Path)] = e.Path
			}
		}
	}
	lines := parseSysusers(tree.Own, loginAccount)
	for _, file := range slices.Sorted(maps.Values(files)) {
		if e, _ := root.Lstat(file); e.Link == "/dev/null" {
			continue
		}
		data, err := root.ReadFile(file)
		if err != nil {
			return nil, err
		}
		lines = append(lines, parseSysusers(file, string(data))...)
	}
	for _, p := range packages {
		lines = append(lines, parseSysusers(debian.Origin(p.Name), scriptAccounts[p.Name])...)
	}
	return lines, nil
}

func parseSysusers(file, content string) []sysusersLine {
	var lines []sysusersLine
	for i, line := range strings.Split(strings.TrimPrefix(content, "\ufeff"), "\n") {
		words := sysusersWord.FindAllString(line, 6)
		if len(words) == 0 || words[0][0] == '#' {
			continue
		}
		var f [6]string
		for j, word := range words {
			if word = strings.Trim(word, `"'`); word != "-" {
				f[j] = word
			}
		}
		lines = append(lines, sysusersLine{
			diag.Pos{File: file, Line: i + 1}, strings.TrimSuffix(f[0], "!"), f[1], f[2], f[3], f[4], f[5],
		})
	}
	return lines
}

// apply makes groups, then users, then memberships, as systemd-sysusers does.
func (db *database) apply(lines []sysusersLine) error {
	phase := func(l sysusersLine) int { return slices.Index([]string{"g", "u", "m"}, l.kind) }
	slices.SortStableFunc(lines, func(a, b sysusersLine) int { return phase(a) - phase(b) })
	for _, l := range lines {
		if err := db.applyLine(l); err != nil {
			return diag.Errorf(l.at, "%v", err)
		}
	}
	return nil
}

func (db *database) applyLine(l sysusersLine) error {
	switch {
	case l.kind == "r": // a range to allocate from, but ids here come from names
		return nil
	case !accountName.MatchString(l.name):
		return fmt.Errorf("%q is not a name for a user or group", l.name)
	case strings.Contains(l.comment+l.home+l.shell, ":"):
		return fmt.Errorf("the comment, home and shell of %s must have no colon", l.name)
	case l.kind == "g":
		return db.addGroup(l.name, numberOr(l.id, idOf(l.name)))
	case l.kind == "u":
		return db.applyUser(l)
	case l.kind == "m":
		groupErr := db.applyLine(sysusersLine{kind: "g", name: l.id})
		if err := cmp.Or(groupErr, db.applyUser(sysusersLine{name: l.name})); err != nil {
			return err
		}
		db.groups[l.id].members = append(db.groups[l.id].members, l.name)
		return nil
	}
	return fmt.Errorf("unknown line type %q; use u, g, m or r", l.kind)
}

func (db *database) applyUser(l sysusersLine) error {
	if _, ok := db.users[l.name]; ok {
		return nil
	}
	uid, primary, _ := strings.Cut(l.id, ":")
	u := user{
		uid: numberOr(uid, idOf(l.name)), comment: l.comment, home: cmp.Or(l.home, "/"),
		shell: cmp.Or(l.shell, noLogin),
	}
	if primary == "" || primary == "-" {
		primary = l.name
		if err := db.addGroup(primary, u.uid); err != nil {
			return err
		}
	}
	if g := db.groups[primary]; g != nil {
		u.gid = g.gid
	} else if u.gid = numberOr(primary, -1); u.gid < 0 {
		return fmt.Errorf("user %s has the unknown group %q; add a g line for it", l.name, primary)
	}
	return db.addUser(l.name, u)
}

func numberOr(word string, otherwise int) int {
	if n, err := strconv.ParseUint(word, 10, 31); err == nil {
		return int(n)
	}
	return otherwise
}
