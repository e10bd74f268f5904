//go:build linux

package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/config/plan"
)

const sudoersName = "50-kiln"

// accountPaths are what the account tools write.
var accountPaths = slices.AppendSeq([]string{"/etc/subuid", "/etc/subgid"}, maps.Keys(accountFiles))

// lookup returns the fields of name's line in /etc/passwd or /etc/group, or nil.
func (h *Host) lookup(file, name string) []string {
	text, _ := os.ReadFile(h.path("/etc", file)) // no file, no entry
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) >= 4 && (fields[0] == name || fields[2] == name) {
			return fields
		}
	}
	return nil
}

// owner resolves "user" or "user:group". What is not given is -1, which chown leaves alone.
func (h *Host) owner(text string) (uid, gid int, err error) {
	id := func(file, kind, name string) (int, error) {
		if name == "" {
			return -1, nil
		}
		if fields := h.lookup(file, name); fields != nil {
			name = fields[2]
		}
		n, err := strconv.Atoi(name)
		if err != nil {
			return 0, fmt.Errorf("there is no %s %q", kind, name)
		}
		return n, nil
	}
	user, group, _ := strings.Cut(text, ":")
	if uid, err = id("passwd", "user", user); err != nil {
		return 0, 0, err
	}
	gid, err = id("group", "group", group)
	return uid, gid, err
}

func findUser(users []plan.User, name string) *plan.User {
	if i := slices.IndexFunc(users, func(u plan.User) bool { return u.Name == name }); i >= 0 {
		return &users[i]
	}
	return nil
}

func (h *Host) applyUsers(ctx context.Context, users []plan.User) diag.List {
	var faults diag.List
	try := func(user plan.User, doing string, do func() error) bool {
		err := h.own(do, accountPaths...)
		if err != nil {
			faults.Errorf(user.At, "cannot %s user %s: %v", doing, user.Name, err)
		}
		return err == nil
	}
	if err := h.own(func() error { return h.moveLogin(ctx, users) }, accountPaths...); err != nil {
		faults.Warnf(diag.Pos{}, "cannot give %s another id: %v", layout.LoginUser, err)
	}
	var applied []plan.User
	sudoers := map[string]string{}
	for _, user := range users {
		user.Keys, user.KeyURLs = nil, nil
		for _, rule := range user.Sudo {
			sudoers[sudoersName] += user.Name + " " + rule + "\n"
		}
		old := cmp.Or(findUser(h.users, user.Name), &plan.User{})
		if reflect.DeepEqual(*old, user) || try(user, "set up", func() error { return h.applyUser(ctx, user, *old, users) }) {
			applied, faults = append(applied, user), append(faults, h.unmet(user)...)
		} else if old.Name != "" {
			applied = append(applied, *old)
		}
	}
	// A dropped user loses keys, sudo, groups and password at once, and the account at the next boot.
	for _, dropped := range h.users {
		if findUser(users, dropped.Name) == nil {
			try(dropped, "lock", func() error {
				return errors.Join(h.leaveGroups(ctx, dropped.Name, dropped.Groups), h.lockPassword(ctx, dropped.Name))
			})
		}
	}
	h.users = applied
	if err := errors.Join(h.retireIDs(), store.Mirror(h.path("/etc/sudoers.d"), sudoersName, sudoers, 0o440)); err != nil {
		faults.Add(diag.Pos{}, err)
	}
	return faults
}

// unmet reports what an account lacks of what the config asks for.
func (h *Host) unmet(user plan.User) (faults diag.List) {
	account := h.lookup("passwd", user.Name)
	if len(account) < 7 {
		return nil
	}
	if user.Shell != "" && h.shell(user.Shell) == "" {
		faults.Warnf(user.At, "user %s has the shell %s, as the image lacks %s; add its package under packages: in kiln.yaml",
			user.Name, account[6], user.Shell)
	}
	uid := h.idOf(usersTable, user.Name)
	if home, _ := store.Stat(h.path(account[5])); home.IsDir() && account[5] == "/home/"+user.Name && home.UID != uid {
		faults.Warnf(user.At, "user %s has uid %d, and its home belongs to uid %d; run: sudo chown -R %[1]s: %[4]s",
			user.Name, uid, home.UID, account[5])
	}
	if user.UID == 0 || user.UID == uid {
		return faults
	}
	ids, _ := h.loadIDs(usersTable) // applyUser reports the fault
	why := "an account of the image keeps its id; remove uid"
	if other := h.otherHolder(user, user.UID, ids); other != "" {
		why = "files on this node may belong to " + other + " by that id; choose another, or reset the node"
	} else if ids[user.Name] != 0 && user.Name != layout.LoginUser {
		why = "an id changes only at a reboot"
	}
	faults.Warnf(user.At, "user %s has uid %d and not %d, as %s", user.Name, uid, user.UID, why)
	return faults
}

func (h *Host) applyUser(ctx context.Context, user, old plan.User, all []plan.User) error {
	if err := h.applyAccount(ctx, user, old, all); err != nil {
		return err
	}
	return errors.Join(h.makeHome(user.Name), h.setPassword(ctx, user, old))
}

// addAccount makes an account, with a group of its own.
func (h *Host) addAccount(ctx context.Context, user plan.User, all []plan.User, options []string) error {
	uid, err := h.chooseUID(user, all)
	if err != nil {
		return err
	}
	if err := h.recordID(usersTable, user.Name, uid); err != nil {
		return err
	}
	group := []string{"--gid", user.Name}
	if h.lookup("group", user.Name) == nil {
		gid, err := h.chooseGID(user.Name, uid, 1)
		// useradd gives the group the user's number only within its range for groups.
		if err == nil && gid == uid && gid >= layout.LoginID {
			group = []string{"--user-group"}
		} else if err == nil {
			err = h.addGroup(ctx, user.Name, gid)
		}
		if err != nil {
			return err
		}
	}
	create := []string{"useradd", "--no-create-home", "--no-log-init", "--uid", strconv.Itoa(uid), "--shell", "/bin/bash",
		"--home-dir", homeOf(user), "--key", "GID_MIN=" + strconv.Itoa(layout.LoginID)}
	return h.System.Run(ctx, "", slices.Concat(create, group, options, []string{"--", user.Name})...)
}

func (h *Host) addGroup(ctx context.Context, name string, gid int) error {
	return h.System.Run(ctx, "", "groupadd", "--gid", strconv.Itoa(gid), "--", name)
}

func (h *Host) leaveGroups(ctx context.Context, name string, groups []string) error {
	if len(groups) == 0 {
		return nil
	}
	return h.System.Run(ctx, "", "usermod", "--remove", "--groups", strings.Join(groups, ","), "--", name)
}

// applyAccount runs no program for an account that is already right, as each costs time at boot.
func (h *Host) applyAccount(ctx context.Context, user, old plan.User, all []plan.User) error {
	account := h.lookup("passwd", user.Name)
	var options []string
	for _, o := range []struct {
		flag, value string
		field       int
	}{{"--comment", user.Gecos, 4}, {"--shell", h.shell(user.Shell), 6}} {
		if o.value != "" && (len(account) <= o.field || account[o.field] != o.value) {
			options = append(options, o.flag, o.value)
		}
	}
	if account == nil {
		if err := h.addAccount(ctx, user, all, options); err != nil {
			return err
		}
		options = nil
	}
	var joins []string
	for _, group := range user.Groups {
		fields := h.lookup("group", group)
		if fields == nil {
			// These are system groups, which count down.
			gid, err := h.chooseGID(group, layout.LoginID-1, -1)
			if err == nil {
				err = h.addGroup(ctx, group, gid)
			}
			if err != nil {
				return err
			}
		}
		if fields == nil || !slices.Contains(strings.Split(fields[3], ","), user.Name) {
			joins = append(joins, group)
		}
	}
	if len(joins) > 0 {
		options = append(options, "--append", "--groups", strings.Join(joins, ","))
	}
	left := slices.DeleteFunc(slices.Clone(old.Groups), func(g string) bool { return slices.Contains(user.Groups, g) })
	if err := h.leaveGroups(ctx, user.Name, left); err != nil {
		return err
	}
	if len(options) == 0 {
		return nil
	}
	return h.System.Run(ctx, "", slices.Concat([]string{"usermod"}, options, []string{"--", user.Name})...)
}

// shell passes over a shell that the image lacks, with which sshd would refuse the user.
func (h *Host) shell(path string) string {
	if info, err := os.Stat(h.path(path)); err != nil || info.IsDir() || info.Mode()&0o111 == 0 {
		return ""
	}
	return path
}

func (h *Host) makeHome(name string) error {
	account := h.lookup("passwd", name)
	if len(account) < 6 || !withinAny(account[5], layout.StateDirs...) {
		return nil
	}
	uid, gid, err := h.owner(account[2] + ":" + account[3])
	if err != nil {
		return err
	}
	home := h.path(account[5])
	// A home that root owns is one that the image or an interrupted boot left.
	if info, err := os.Stat(home); err == nil && (info.Sys().(*syscall.Stat_t).Uid != 0 || !within(account[5], "/home")) {
		return nil
	}
	if err := os.MkdirAll(home, 0o755); err != nil {
		return err
	}
	skeleton, _ := os.ReadDir(h.path("/etc/skel")) // optional
	for _, entry := range skeleton {
		path := home + "/" + entry.Name()
		content, err := os.ReadFile(h.path("/etc/skel", entry.Name()))
		if _, missing := os.Lstat(path); err != nil || !errors.Is(missing, fs.ErrNotExist) {
			continue
		}
		if err := errors.Join(os.WriteFile(path, content, 0o644), os.Chown(path, uid, gid)); err != nil {
			return err
		}
	}
	return errors.Join(os.Chmod(home, 0o750), os.Chown(home, uid, gid))
}

func (h *Host) setPassword(ctx context.Context, user, old plan.User) error {
	switch {
	case user.Password == old.Password:
		return nil
	case strings.ContainsAny(user.Password, "\n\x00"):
		return errors.New("a password cannot hold a line break")
	case user.Password == "":
		return h.lockPassword(ctx, user.Name)
	case user.Hashed:
		return h.System.Run(ctx, user.Name+":"+user.Password+"\n", "chpasswd", "--encrypted")
	default:
		return h.System.Run(ctx, user.Name+":"+user.Password+"\n", "chpasswd")
	}
}

func (h *Host) lockPassword(ctx context.Context, name string) error {
	return h.System.Run(ctx, name+":*\n", "chpasswd", "--encrypted")
}
