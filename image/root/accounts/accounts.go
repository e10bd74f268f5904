// Package accounts does the work of systemd-sysusers and adduser: it gives a root its users and groups.
package accounts

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"kiln/image/input/debian"
	"kiln/image/root/tree"
	"kiln/internal/layout"
)

// fixedIDs are the ids of the accounts that Debian numbers in order of installation. Files on state
// outlive an image, so an id here must never change.
var fixedIDs = map[string]int{
	"systemd-journal": 101, "systemd-network": 102, "systemd-resolve": 103, "systemd-timesync": 104,
	"messagebus": 105, "sshd": 106, "input": 107, "sgx": 108, "clock": 109, "kvm": 110, "render": 111,
	"_ssh": 112, "netdev": 113, "_rpc": 114, "statd": 115, "_chrony": 116, "crontab": 117, "tcpdump": 118,
	"polkitd": 119, "uuidd": 120, "tss": 121, "avahi": 122, "dnsmasq": 123, "prometheus": 124,
}

// Any other account's id comes from its name, within this range. useradd --system counts down from 999.
const (
	firstHashedID = 200
	hashedIDs     = 700
)

const noLogin = "/usr/sbin/nologin"

type user struct {
	uid, gid             int
	comment, home, shell string
}

type group struct {
	gid     int
	members []string
}

// database is /etc/passwd and /etc/group.
type database struct {
	users  map[string]user
	groups map[string]*group
}

func idOf(name string) int {
	if id, ok := fixedIDs[name]; ok {
		return id
	}
	return firstHashedID + int(crc32.ChecksumIEEE([]byte(name))%hashedIDs)
}

func taken(kind, name, other string, id int) error {
	return fmt.Errorf("the %ss %s and %s would both have id %d; "+
		"give one its own id in a file under /etc/sysusers.d in files", kind, other, name, id)
}

func (db *database) addGroup(name string, gid int) error {
	if db.groups[name] != nil {
		return nil
	}
	for other, g := range db.groups {
		if g.gid == gid {
			return taken("group", name, other, gid)
		}
	}
	db.groups[name] = &group{gid: gid}
	return nil
}

func (db *database) addUser(name string, u user) error {
	for other, o := range db.users {
		if o.uid == u.uid {
			return taken("user", name, other, u.uid)
		}
	}
	db.users[name] = u
	return nil
}

// Add writes the accounts that a root's sysusers.d and its packages ask for, and gives their files to them.
func Add(root *tree.Tree, packages []debian.Package) error {
	db := &database{users: map[string]user{}, groups: map[string]*group{}}
	lines, err := sysusersLines(root, packages)
	if err != nil {
		return err
	}
	if err := db.apply(lines); err != nil {
		return err
	}
	return cmp.Or(root.Put(db.files()...), db.setOwners(root, packages), addHome(root))
}

func (db *database) files() []tree.Entry {
	var passwd, shadow, groups, gshadow strings.Builder
	byUID := func(a, b string) int { return db.users[a].uid - db.users[b].uid }
	for _, name := range slices.SortedFunc(maps.Keys(db.users), byUID) {
		u := db.users[name]
		fmt.Fprintf(&passwd, "%s:x:%d:%d:%s:%s:%s\n", name, u.uid, u.gid, u.comment, u.home, u.shell)
		// No password matches *, yet sshd does not take it for a lock, as it would !. Nothing ages.
		fmt.Fprintf(&shadow, "%s:*:::::::\n", name)
	}
	byGID := func(a, b string) int { return db.groups[a].gid - db.groups[b].gid }
	for _, name := range slices.SortedFunc(maps.Keys(db.groups), byGID) {
		members := strings.Join(slices.Compact(slices.Sorted(slices.Values(db.groups[name].members))), ",")
		fmt.Fprintf(&groups, "%s:x:%d:%s\n", name, db.groups[name].gid, members)
		fmt.Fprintf(&gshadow, "%s:*::%s\n", name, members)
	}
	files := []tree.Entry{tree.OwnFile("/etc/passwd", passwd.String()), tree.OwnFile("/etc/group", groups.String())}
	secret := []tree.Entry{tree.OwnFile("/etc/shadow", shadow.String()), tree.OwnFile("/etc/gshadow", gshadow.String())}
	for _, e := range secret {
		e.Mode = 0o640
		if g := db.groups["shadow"]; g != nil {
			e.GID = g.gid
		}
		files = append(files, e)
	}
	return files
}

// ownership is a path's owner and, unless it is 0, its mode.
type ownership struct {
	path, user, group string
	mode              fs.FileMode
}

// scriptOwners are the owners that maintainer scripts set.
var scriptOwners = []ownership{
	{"/usr/lib/dbus-1.0/dbus-daemon-launch-helper", "root", "messagebus", fs.ModeSetuid | 0o754},
	{"/etc/sudoers", "root", "root", 0o440},
	{"/etc/sudoers.d/README", "root", "root", 0o440},
	{"/var/lib/nfs/sm", "statd", "nogroup", 0},
	{"/var/lib/nfs/sm.bak", "statd", "nogroup", 0},
}

// setOwners goes by name, since the numbers in a package are those of the machine that built it.
func (db *database) setOwners(root *tree.Tree, packages []debian.Package) error {
	owners := slices.Clone(scriptOwners)
	for _, p := range packages {
		for name, o := range p.Owners {
			owners = append(owners, ownership{path: name, user: o.User, group: o.Group})
		}
	}
	for _, o := range owners {
		e, ok := root.Lstat(o.path)
		if !ok {
			continue
		}
		if u, ok := db.users[o.user]; ok {
			e.UID = u.uid
		}
		if g, ok := db.groups[o.group]; ok {
			e.GID = g.gid
		}
		if o.mode != 0 {
			e.Mode = e.Mode.Type() | o.mode
		}
		if err := root.Put(e); err != nil {
			return err
		}
	}
	return nil
}

// LoginHome is the home of the user who logs in.
const LoginHome = "/home/" + layout.LoginUser

func addHome(root *tree.Tree) error {
	const skel = "/etc/skel"
	entries := []tree.Entry{tree.Dir(skel, 0o700, tree.Own)}
	for _, e := range append(entries, root.Under(skel)...) {
		e.Path = LoginHome + strings.TrimPrefix(e.Path, skel)
		e.UID, e.GID = layout.LoginID, layout.LoginID
		if err := root.Put(e); err != nil {
			return err
		}
	}
	return nil
}
