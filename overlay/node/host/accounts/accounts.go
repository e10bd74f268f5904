//go:build linux

// Package accounts makes the users and groups of a plan, and never gives an id to a second name.
package accounts

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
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

// SudoersName is the file in /etc/sudoers.d that holds the config's rules.
const SudoersName = "50-kiln"

// DB is the accounts of the machine below Root. To read them, Root is enough.
type DB struct {
	Root string
	// Run runs a program, with input as its standard input.
	Run func(ctx context.Context, input string, argv ...string) error
	// Own runs each write to paths under /etc, so that it is not taken for a command's.
	Own func(write func() error, paths ...string) error
}

func (db DB) path(elem ...string) string { return filepath.Join(db.Root, filepath.Join(elem...)) }

func findUser(users []plan.User, name string) *plan.User {
	if i := slices.IndexFunc(users, func(u plan.User) bool { return u.Name == name }); i >= 0 {
		return &users[i]
	}
	return nil
}

// Apply changes the accounts from those last applied to users, and returns those that are now in force.
func (db DB) Apply(ctx context.Context, last, users []plan.User) (applied []plan.User, faults diag.List) {
	try := func(user plan.User, doing string, do func() error) bool {
		err := db.Own(do, accountPaths...)
		if err != nil {
			faults.Errorf(user.At, "cannot %s user %s: %v", doing, user.Name, err)
		}
		return err == nil
	}
	if err := db.Own(func() error { return db.moveLogin(ctx, users) }, accountPaths...); err != nil {
		faults.Warnf(diag.Pos{}, "cannot give %s another id: %v", layout.LoginUser, err)
	}
	sudoers := map[string]string{}
	for _, user := range users {
		user.Keys, user.KeyURLs = nil, nil
		for _, rule := range user.Sudo {
			sudoers[SudoersName] += user.Name + " " + rule + "\n"
		}
		old := cmp.Or(findUser(last, user.Name), &plan.User{})
		setUp := func() error { return db.applyUser(ctx, user, *old, users) }
		if reflect.DeepEqual(*old, user) || try(user, "set up", setUp) {
			applied, faults = append(applied, user), append(faults, db.unmet(user)...)
		} else if old.Name != "" {
			applied = append(applied, *old)
		}
	}
	// A dropped user loses keys, sudo, groups and password at once, and the account at the next boot.
	for _, dropped := range last {
		if findUser(users, dropped.Name) == nil {
			try(dropped, "lock", func() error {
				return errors.Join(db.leaveGroups(ctx, dropped.Name, dropped.Groups), db.lockPassword(ctx, dropped.Name))
			})
		}
	}
	err := errors.Join(db.retireIDs(), store.Mirror(db.path("/etc/sudoers.d"), SudoersName, sudoers, 0o440))
	faults.Add(diag.Pos{}, err)
	return applied, faults
}

// Resume takes up the users that were made early in the boot, by the last config. It returns what Apply is to
// take for the last applied.
func (db DB) Resume(ctx context.Context, early, users []plan.User) (last []plan.User, _ error) {
	ids, err := db.loadIDs(usersTable)
	for _, user := range early {
		if _, made := ids[user.Name]; made && findUser(users, user.Name) == nil && user.Name != layout.LoginUser {
			// The config dropped it while the node was off, and logins have not started yet.
			err = errors.Join(err, db.Run(ctx, "", "userdel", "--force", "--", user.Name))
		} else {
			// With the rest unknown, what the config says of the account wins over what a command did.
			last = append(last, plan.User{Name: user.Name, Groups: user.Groups})
		}
	}
	return last, err
}

// unmet reports what an account lacks of what the config asks for.
func (db DB) unmet(user plan.User) (faults diag.List) {
	account := db.Lookup("passwd", user.Name)
	if len(account) < 7 {
		return nil
	}
	if user.Shell != "" && db.shell(user.Shell) == "" {
		faults.Warnf(user.At, "user %s has the shell %s, as the image lacks %s; add its package under packages: in kiln.yaml",
			user.Name, account[6], user.Shell)
	}
	uid := db.idOf(usersTable, user.Name)
	if home, _ := store.Stat(db.path(account[5])); home.IsDir() && account[5] == "/home/"+user.Name && home.UID != uid {
		faults.Warnf(user.At, "user %s has uid %d, and its home belongs to uid %d; run: sudo chown -R %[1]s: %[4]s",
			user.Name, uid, home.UID, account[5])
	}
	if user.UID == 0 || user.UID == uid {
		return faults
	}
	ids, _ := db.loadIDs(usersTable) // applyUser reports the fault
	why := "an account of the image keeps its id; remove uid"
	if other := db.otherHolder(user, user.UID, ids); other != "" {
		why = "files on this node may belong to " + other + " by that id; choose another, or reset the node"
	} else if ids[user.Name] != 0 && user.Name != layout.LoginUser {
		why = "an id changes only at a reboot"
	}
	faults.Warnf(user.At, "user %s has uid %d and not %d, as %s", user.Name, uid, user.UID, why)
	return faults
}

func (db DB) applyUser(ctx context.Context, user, old plan.User, all []plan.User) error {
	if err := db.applyAccount(ctx, user, old, all); err != nil {
		return err
	}
	return errors.Join(db.makeHome(user.Name), db.setPassword(ctx, user, old))
}

// addAccount makes an account, with a group of its own.
func (db DB) addAccount(ctx context.Context, user plan.User, all []plan.User, options []string) error {
	uid, err := db.chooseUID(user, all)
	if err != nil {
		return err
	}
	if err := db.recordID(usersTable, user.Name, uid); err != nil {
		return err
	}
	group := []string{"--gid", user.Name}
	if db.Lookup("group", user.Name) == nil {
		gid, err := db.chooseGID(user.Name, uid, 1)
		// useradd gives the group the user's number only within its range for groups.
		if err == nil && gid == uid && gid >= layout.LoginID {
			group = []string{"--user-group"}
		} else if err == nil {
			err = db.addGroup(ctx, user.Name, gid)
		}
		if err != nil {
			return err
		}
	}
	create := []string{"useradd", "--no-create-home", "--no-log-init", "--uid", strconv.Itoa(uid), "--shell", "/bin/bash",
		"--home-dir", homeOf(user), "--key", "GID_MIN=" + strconv.Itoa(layout.LoginID)}
	return db.Run(ctx, "", slices.Concat(create, group, options, []string{"--", user.Name})...)
}

func (db DB) addGroup(ctx context.Context, name string, gid int) error {
	return db.Run(ctx, "", "groupadd", "--gid", strconv.Itoa(gid), "--", name)
}

func (db DB) leaveGroups(ctx context.Context, name string, groups []string) error {
	if len(groups) == 0 {
		return nil
	}
	return db.Run(ctx, "", "usermod", "--remove", "--groups", strings.Join(groups, ","), "--", name)
}

// applyAccount runs no program for an account that is already right, as each costs time at boot.
func (db DB) applyAccount(ctx context.Context, user, old plan.User, all []plan.User) error {
	account := db.Lookup("passwd", user.Name)
	var options []string
	for _, o := range []struct {
		flag, value string
		field       int
	}{{"--comment", user.Gecos, 4}, {"--shell", db.shell(user.Shell), 6}} {
		if o.value != "" && (len(account) <= o.field || account[o.field] != o.value) {
			options = append(options, o.flag, o.value)
		}
	}
	if account == nil {
		if err := db.addAccount(ctx, user, all, options); err != nil {
			return err
		}
		options = nil
	}
	var joins []string
	for _, group := range user.Groups {
		fields := db.Lookup("group", group)
		if fields == nil {
			// These are system groups, which count down.
			gid, err := db.chooseGID(group, layout.LoginID-1, -1)
			if err == nil {
				err = db.addGroup(ctx, group, gid)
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
	if err := db.leaveGroups(ctx, user.Name, left); err != nil {
		return err
	}
	if len(options) == 0 {
		return nil
	}
	return db.Run(ctx, "", slices.Concat([]string{"usermod"}, options, []string{"--", user.Name})...)
}

// shell passes over a shell that the image lacks, with which sshd would refuse the user.
func (db DB) shell(path string) string {
	if info, err := os.Stat(db.path(path)); err != nil || info.IsDir() || info.Mode()&0o111 == 0 {
		return ""
	}
	return path
}

func (db DB) makeHome(name string) error {
	account := db.Lookup("passwd", name)
	if len(account) < 6 || !plan.Within(account[5], layout.StateDirs...) {
		return nil
	}
	uid, gid, err := db.Owner(account[2] + ":" + account[3])
	if err != nil {
		return err
	}
	home := db.path(account[5])
	// A home that root owns is one that the image or an interrupted boot left.
	info, err := os.Stat(home)
	if err == nil && (info.Sys().(*syscall.Stat_t).Uid != 0 || !plan.Within(account[5], "/home")) {
		return nil
	}
	if err := os.MkdirAll(home, 0o755); err != nil {
		return err
	}
	skeleton, _ := os.ReadDir(db.path("/etc/skel")) // optional
	for _, entry := range skeleton {
		path := home + "/" + entry.Name()
		content, err := os.ReadFile(db.path("/etc/skel", entry.Name()))
		if _, missing := os.Lstat(path); err != nil || !errors.Is(missing, fs.ErrNotExist) {
			continue
		}
		if err := errors.Join(os.WriteFile(path, content, 0o644), os.Chown(path, uid, gid)); err != nil {
			return err
		}
	}
	return errors.Join(os.Chmod(home, 0o750), os.Chown(home, uid, gid))
}

func (db DB) setPassword(ctx context.Context, user, old plan.User) error {
	switch {
	case user.Password == old.Password:
		return nil
	case strings.ContainsAny(user.Password, "\n\x00"):
		return errors.New("a password cannot hold a line break")
	case user.Password == "":
		return db.lockPassword(ctx, user.Name)
	case user.Hashed:
		return db.Run(ctx, user.Name+":"+user.Password+"\n", "chpasswd", "--encrypted")
	default:
		return db.Run(ctx, user.Name+":"+user.Password+"\n", "chpasswd")
	}
}

func (db DB) lockPassword(ctx context.Context, name string) error {
	return db.Run(ctx, name+":*\n", "chpasswd", "--encrypted")
}
