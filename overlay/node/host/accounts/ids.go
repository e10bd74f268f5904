//go:build linux

package accounts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/config/plan"
)

// An idTable is the users or the groups. Its record holds every id that has been given, as files
// outlive the accounts. An id that a name no longer has stays under "name:id".
type idTable struct{ file, record string }

var (
	usersTable  = idTable{"passwd", layout.StateDir + "/users.json"}
	groupsTable = idTable{"group", layout.StateDir + "/groups.json"}
)

const (
	loginHome = "/home/" + layout.LoginUser
	// k3sRecord exists once k3s has been started on this node.
	k3sRecord = layout.StateDir + "/k3s.json"
	// maxID is where useradd's range ends.
	maxID = 60000
)

// LoginID returns the login user's id on this machine, where another user may have the image's.
func LoginID() int {
	if account, err := user.Lookup(layout.LoginUser); err == nil {
		if id, err := strconv.Atoi(account.Uid); err == nil {
			return id
		}
	}
	return layout.LoginID
}

func (db DB) loadIDs(t idTable) (map[string]int, error) {
	ids := map[string]int{}
	return ids, store.Load(db.path(t.record), &ids)
}

func (db DB) recordID(t idTable, name string, id int) error {
	ids, err := db.loadIDs(t)
	old, had := ids[name]
	if err != nil || had && old == id {
		return err
	} else if had {
		ids[fmt.Sprint(name, ":", old)] = old
	}
	ids[name] = id
	return store.Save(db.path(t.record), ids)
}

// RecordNew records the accounts that a command has added to the file at path, as the next boot makes the
// config's first.
func (db DB) RecordNew(path string, before, after []byte) error {
	t, ok := map[string]idTable{"/etc/passwd": usersTable, "/etc/group": groupsTable}[path]
	if !ok {
		return nil
	}
	var faults []error
	old := Rows(string(before))
	for _, row := range Rows(string(after)) {
		if id := db.idOf(t, row[0]); id >= 0 && FindRow(old, row[0]) == nil {
			faults = append(faults, db.recordID(t, row[0], id))
		}
	}
	return errors.Join(faults...)
}

// idOf returns the id that a name has now, or -1.
func (db DB) idOf(t idTable, name string) int {
	if fields := db.Lookup(t.file, name); fields != nil {
		if id, err := strconv.Atoi(fields[2]); err == nil {
			return id
		}
	}
	return -1
}

// holders returns the names that have each id, or have had it.
func (db DB) holders(t idTable, ids map[string]int) map[int][]string {
	holders := map[int][]string{}
	text, _ := os.ReadFile(db.path("/etc", t.file)) // no file, no entry
	for _, row := range Rows(string(text)) {
		if id, err := strconv.Atoi(row[min(2, len(row)-1)]); err == nil {
			holders[id] = append(holders[id], row[0])
		}
	}
	for key, id := range ids {
		name, _, _ := strings.Cut(key, ":")
		holders[id] = append(holders[id], name)
	}
	return holders
}

// homeOwners returns the id that owns each folder in /home. These show the ids that no record has.
func (db DB) homeOwners() map[string]int {
	owners := map[string]int{}
	entries, _ := os.ReadDir(db.path("/home")) // no folder, no home
	for _, entry := range entries {
		if home, _ := store.Stat(db.path("/home", entry.Name())); home.IsDir() && home.UID >= layout.LoginID {
			owners[entry.Name()] = home.UID
		}
	}
	return owners
}

// otherHolder returns who but u has or has had a user id, or "".
func (db DB) otherHolder(u plan.User, id int, ids map[string]int) string {
	if account := db.Lookup("passwd", strconv.Itoa(id)); account != nil && account[0] != u.Name {
		return account[0]
	}
	homes := db.homeOwners()
	if homes[u.Name] == id {
		return ""
	}
	names := db.holders(usersTable, ids)[id]
	if home, _ := store.Stat(db.path(homeOf(u))); home == nil || home.UID != id {
		for name, owner := range homes {
			if owner == id {
				names = append(names, name)
			}
		}
	}
	if names = slices.DeleteFunc(names, func(name string) bool { return name == u.Name }); len(names) > 0 {
		return slices.Min(names)
	}
	return ""
}

func homeOf(u plan.User) string { return cmp.Or(u.Home, "/home/"+u.Name) }

// chooseUID returns the id for a new account: the one that it asks for, had before, or nobody has had.
func (db DB) chooseUID(u plan.User, all []plan.User) (int, error) {
	ids, err := db.loadIDs(usersTable)
	if err != nil {
		return 0, err
	}
	if u.UID != 0 && db.otherHolder(u, u.UID, ids) == "" {
		return u.UID, nil
	} else if id, ok := ids[u.Name]; ok {
		return id, nil
	} else if id := db.homeOwners()[u.Name]; id != 0 && len(db.holders(usersTable, ids)[id]) == 0 {
		return id, nil
	}
	gids, err := db.loadIDs(groupsTable)
	// The user's own group gets the same number.
	groups := db.holders(groupsTable, gids)
	for id := layout.LoginID + 1; ; id++ {
		asked := slices.ContainsFunc(all, func(other plan.User) bool { return other.UID == id })
		if !asked && len(groups[id]) == 0 && db.otherHolder(plan.User{Name: u.Name}, id, ids) == "" {
			return id, err
		}
	}
}

// chooseGID returns the id that a group had before, or else the first from an id on that none has had.
func (db DB) chooseGID(name string, from, step int) (int, error) {
	ids, err := db.loadIDs(groupsTable)
	if id, ok := ids[name]; ok || err != nil {
		return id, err
	}
	for holders := db.holders(groupsTable, ids); len(holders[from]) > 0; {
		from += step
	}
	return from, db.recordID(groupsTable, name, from)
}

// LoginMoved reports whether the login user has another id than in the image.
func (db DB) LoginMoved() bool {
	ids, _ := db.loadIDs(usersTable) // Apply reports the fault
	return cmp.Or(ids[layout.LoginUser], layout.LoginID) != layout.LoginID
}

// moveLogin gives the login user another id, if the config asks for that or wants the image's for
// another user. It decides so only while the image's id owns nothing but the image's files.
func (db DB) moveLogin(ctx context.Context, users []plan.User) error {
	ids, err := db.loadIDs(usersTable)
	login := findUser(users, layout.LoginUser)
	if err != nil || login == nil || db.idOf(usersTable, login.Name) != layout.LoginID {
		return nil //nolint:nilerr // a user who needs the record reports its fault
	}
	id := ids[login.Name]
	if id == 0 {
		wanted := slices.ContainsFunc(users, func(u plan.User) bool {
			if u.Name == login.Name {
				return u.UID != 0 && u.UID != layout.LoginID
			}
			return u.UID == layout.LoginID && ids[u.Name] == 0 && db.Lookup("passwd", u.Name) == nil
		})
		if !wanted || !db.loginUnused() {
			return nil
		}
		if id, err = db.chooseUID(*login, users); err != nil {
			return err
		}
	}
	if id == layout.LoginID {
		return nil
	}
	// usermod refuses while the user has a process.
	if err := db.Run(ctx, "", "usermod", "--uid", strconv.Itoa(id), "--", login.Name); err != nil {
		return err
	}
	if err := db.recordID(usersTable, login.Name, id); err != nil {
		return err
	}
	gid, err := db.chooseGID(login.Name, id, 1)
	if err != nil {
		return err
	}
	if err := db.Run(ctx, "", "groupmod", "--gid", strconv.Itoa(gid), "--", login.Name); err != nil {
		return err
	}
	return db.claimImageHome(id, gid)
}

// loginUnused reports whether k3s has never run, and the login user's home holds only the image's files.
func (db DB) loginUnused() bool {
	_, err := os.Stat(db.path(k3sRecord))
	return errors.Is(err, fs.ErrNotExist) && fs.WalkDir(os.DirFS(db.path(loginHome)), ".",
		func(name string, _ fs.DirEntry, err error) error {
			if err == nil {
				_, err = os.Lstat(db.path(layout.FactoryDir, loginHome, name))
			}
			return err
		}) == nil
}

// claimImageHome gives the login user the image's files in its home, which come with the image's id.
func (db DB) claimImageHome(uid, gid int) error {
	home, err := os.OpenRoot(db.path(loginHome))
	if err != nil {
		return err
	}
	defer home.Close()
	image := os.DirFS(db.path(layout.FactoryDir, loginHome))
	return fs.WalkDir(image, ".", func(name string, _ fs.DirEntry, err error) error {
		if e, _ := store.Stat(filepath.Join(home.Name(), name)); err == nil && e != nil && e.GID == layout.LoginID {
			_ = home.Lchown(name, uid, gid) // refused behind a link that leaves the home
		}
		return err
	})
}

const loginDefs = "/etc/login.defs"

var lowestID = regexp.MustCompile(`(?m)^([UG]ID_MIN\s+)(\d+)`)

// retireIDs keeps useradd and groupadd, when a command runs them, off the ids of dropped users.
func (db DB) retireIDs() error {
	ids, _ := db.loadIDs(usersTable) // a user who needs the record reports its fault
	next := 0
	for _, id := range ids {
		if id >= next && id < maxID && db.Lookup("passwd", strconv.Itoa(id)) == nil {
			next = id + 1
		}
	}
	if next == 0 {
		return nil
	}
	return db.Own(func() error {
		defs, err := store.Read(db.path(loginDefs))
		if err != nil || !defs.IsFile() {
			return err
		}
		defs.Content = lowestID.ReplaceAllFunc(defs.Content, func(line []byte) []byte {
			m := lowestID.FindSubmatch(line)
			lowest, _ := strconv.Atoi(string(m[2])) // they are digits
			return fmt.Appendf(nil, "%s%d", m[1], max(lowest, next))
		})
		return defs.Put(db.path(loginDefs))
	}, loginDefs)
}
