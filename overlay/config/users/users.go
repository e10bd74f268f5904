// Package users reads the keys that say who can log in: users, groups, passwords and SSH keys.
package users

import (
	"cmp"
	"regexp"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

const (
	loginUser    = layout.LoginUser
	maxUsers     = 1000
	sudoFreely   = "ALL=(ALL) NOPASSWD:ALL"
	rootIsLocked = "root cannot log in over SSH; log in as " + loginUser + " and use sudo"
)

// Reader holds the users, merged by name.
type Reader struct {
	*draft.Draft
	byName map[string]*account
	names  []string
	// shared holds the top-level keys and password, which go to the default user.
	shared account
	// defaultName is the user that `user:` names.
	defaultName string
	// references name users that may be defined later.
	references []reference
	// groups are those named without members.
	groups        []value.Value
	passwordLogin value.Value
	// revoked holds where each key is revoked, by plan.KeyID.
	revoked map[string]*diag.Pos
}

// New returns a Reader that has the image's login user.
func New(d *draft.Draft) *Reader {
	r := &Reader{Draft: d}
	r.get(loginUser)
	return r
}

// Keys are those of a cloud-config's top level.
func (r *Reader) Keys() value.Keys {
	return value.Keys{
		"ssh_authorized_keys": r.shared.readKeys,
		"ssh_import_id":       r.shared.readImportIDs,
		"ssh_revoked_keys":    r.readRevokedKeys,
		"ssh_pwauth":          r.readPasswordLogin,
		"user":                r.readDefaultUser,
		"users":               r.readUsers,
		"groups":              value.EachItem(r.readGroup),
		"password":            r.shared.readPassword,
		"chpasswd":            r.readChpasswd,
		"disable_root":        readDisableRoot,
	}
}

// K3osKeys are those of the k3os section.
func (r *Reader) K3osKeys() value.Keys { return value.Keys{"password": r.get(loginUser).readPassword} }

type account struct {
	plan.User
	sudoGiven  bool
	passwordAt diag.Pos
	// listed holds each key and key URL, with its place.
	listed []value.Value
}

type reference struct {
	name  string
	v     value.Value
	apply func(*account)
}

func (r *Reader) get(name string) *account {
	if r.byName[name] == nil {
		r.names = append(r.names, name)
		draft.Entry(&r.byName, name).Name = name
	}
	return r.byName[name]
}

var (
	accountName = value.Matching(`^[A-Za-z_][\w.-]{0,31}$`,
		"a name of at most 32 letters, digits, dots, dashes and underscores")
	accountPath = value.Matching(`^(/[\w.+-]+)+/?$`, "a whole path such as /bin/bash")
)

func (r *Reader) readDefaultUser(v value.Value) {
	if v.IsOff() {
		return
	}
	if u := r.readUser(v, loginUser); u != nil {
		r.defaultName = u.Name
		if sudo := v.Get("sudo"); sudo.Node != nil && sudo.IsNull() {
			// Raspberry Pi Imager writes this for a user whose sudo asks for the password.
			u.Sudo, u.sudoGiven = []string{"ALL=(ALL) ALL"}, true
		}
	}
}

func (r *Reader) readUsers(v value.Value) {
	if v.IsMap() && v.Get("name").Node == nil {
		for _, entry := range v.Entries() {
			if name := accountName(entry.WithText(entry.Key)); name != "" && name != "default" && entry.IsMap() {
				r.readUser(entry, name)
			} else if name != "default" {
				entry.Errorf("must hold the user's keys; or write a list of `- name: NAME` entries")
			}
		}
		return
	}
	for _, item := range v.Items() {
		if item.IsMap() {
			r.readUser(item, "")
			continue
		}
		for _, name := range item.Words() {
			if name.Word() != "default" {
				r.readUser(name, "")
			}
		}
	}
}

// readUser reads a name, or a map that describes a user.
func (r *Reader) readUser(v value.Value, name string) *account {
	given := v
	if v.IsMap() {
		given = v.Get("name")
	}
	if !given.IsEmpty() {
		name = accountName(given)
	} else if name == "" {
		v.Errorf("needs a name")
	}
	if len(r.names) >= maxUsers {
		v.Errorf("is past the limit of %d users", maxUsers)
		return nil
	}
	if name == "" {
		return nil
	}
	if name == "root" {
		v.Warnf("is root, but %s", rootIsLocked)
	}
	u := r.get(name)
	if u.At = v.At; v.IsMap() {
		v.Read(u.keys(v))
	}
	return u
}

func (u *account) keys(v value.Value) value.Keys {
	password := func(password value.Value) {
		if lock := v.Get("lock_passwd"); lock.IsNull() || lock.Bool() {
			password.Warnf("is not set, as cloud-init locks a user's password by default; add `lock_passwd: false`")
		} else if strings.HasPrefix(strings.ToLower(password.Key), "plain") {
			u.setPassword(password, false)
		} else {
			u.readPassword(password)
		}
	}
	groups := func(v value.Value) { u.Groups = append(u.Groups, value.Each(v.Words(), accountName)...) }
	ordinary := value.Unsupported("every user is an ordinary one, with a home and no expiry")
	return value.Keys{
		"name": value.Skip, "lock_passwd": value.Skip, "create_groups": value.Skip,
		"passwd": password, "hashed_passwd": password, "plain_text_passwd": password,
		"ssh_authorized_keys": u.readKeys, "ssh_import_id": u.readImportIDs,
		"groups": groups, "primary_group": groups, "sudo": u.readSudo,
		"gecos":   value.Into(&u.Gecos, gecos),
		"shell":   value.Into(&u.Shell, accountPath),
		"homedir": value.Into(&u.Home, accountPath), "home": value.Into(&u.Home, accountPath),
		"uid":    value.Into(&u.UID, func(v value.Value) int { return int(v.Int(1, 60000)) }),
		"system": ordinary, "no_create_home": ordinary, "no_user_group": ordinary,
		"inactive": ordinary, "expiredate": ordinary,
		"doas": value.Unsupported("write sudo"), "ssh_redirect_user": value.Unsupported("list the user's own keys"),
	}
}

func gecos(v value.Value) string {
	text := v.Word()
	if strings.Contains(text, ":") || !unitfile.IsLine(text) {
		v.Errorf("must be one line with no colon")
	}
	return text
}

// sudoRule is "hosts = commands". One line that sudo cannot parse could lock everyone out of it.
var sudoRule = regexp.MustCompile(`^[\w.,:/!+ -]+=\s*(\([^()]*\))?\s*([A-Z_]+:\s*)*(ALL\b|!?/|sudoedit\b).*$`)

func (u *account) readSudo(v value.Value) {
	u.Sudo, u.sudoGiven = nil, true
	if v.IsOff() {
		if u.Name == loginUser {
			v.Warnf("is ignored, as %s always has sudo", loginUser)
		}
		return
	}
	for _, item := range v.Items() {
		if rule := item.Word(); sudoRule.MatchString(rule) && unitfile.IsLine(rule) {
			u.Sudo = append(u.Sudo, rule)
		} else {
			item.Errorf("must be one sudoers rule, such as %q", sudoFreely)
		}
	}
}

func (r *Reader) readGroup(item value.Value) {
	if !item.IsMap() {
		r.groups = append(r.groups, item.Words()...)
		return
	}
	for _, entry := range item.Entries() {
		group := accountName(entry.WithText(entry.Key))
		for _, member := range entry.Words() {
			if group != "" {
				r.refer(member, member.Word(), func(u *account) { u.Groups = append(u.Groups, group) })
			}
		}
	}
}

func (r *Reader) refer(v value.Value, name string, apply func(*account)) {
	r.references = append(r.references, reference{name, v, apply})
}

func readDisableRoot(v value.Value) {
	if !v.IsEmpty() && !v.Bool() {
		v.Warnf("is false, but %s", rootIsLocked)
	}
}

func (r *Reader) readPasswordLogin(v value.Value) {
	if !v.IsEmpty() && v.Node.Value != "unchanged" && v.Clean(func() { v.Bool() }) {
		r.passwordLogin = v
	}
}

// checkIDs drops the uids that no node could give. Only a node knows which ids it has used.
func (r *Reader) checkIDs() {
	holders := map[int]string{}
	for i := range r.Plan.Users {
		switch u := &r.Plan.Users[i]; {
		case u.UID == 0:
		case u.Name == "root":
			r.Warnf(u.At, "the uid of root is ignored, as it is always 0; remove it")
			u.UID = 0
		case holders[u.UID] != "":
			r.Warnf(u.At, "user %s gets another id, as %s has uid %d; give each its own", u.Name, holders[u.UID], u.UID)
			u.UID = 0
		default:
			holders[u.UID] = u.Name
		}
	}
}

// shellPackages names the Debian package of each shell that the base system lacks.
var shellPackages = map[string]string{
	"/bin/zsh": "zsh", "/bin/fish": "fish", "/bin/tcsh": "tcsh", "/bin/ksh": "ksh93u+m", "/bin/mksh": "mksh",
	"/bin/git-shell": "git",
}

// checkShells reports the shells that the image is known to lack. The node reports any other.
func (r *Reader) checkShells() {
	for _, u := range r.Plan.Users {
		if name := shellPackages[strings.TrimPrefix(u.Shell, "/usr")]; name != "" {
			r.NeedPackage(name, u.At, "the shell of user "+u.Name)
		} else if u.Shell == "/bin/ash" {
			r.Warnf(u.At, "user %s gets /bin/bash, as /bin/ash is Alpine's; remove shell, or write /bin/sh", u.Name)
		}
	}
}

// Finish gives the plan its users.
func (r *Reader) Finish() {
	login, main := r.get(loginUser), r.get(cmp.Or(r.defaultName, loginUser))
	if main != login && main.Name != "root" && !main.sudoGiven {
		main.Sudo = []string{sudoFreely}
	}
	for _, u := range []*account{login, main} {
		u.Keys, u.KeyURLs = append(u.Keys, r.shared.Keys...), append(u.KeyURLs, r.shared.KeyURLs...)
	}
	r.takePassword(main, &r.shared)
	for _, ref := range r.references {
		if r.byName[ref.name] == nil && ref.name != "root" {
			ref.v.Warnf("names a user who is not under users, and is ignored%s", diag.Suggest(ref.name, r.names))
			continue
		}
		ref.apply(r.get(ref.name))
	}
	used := map[string]bool{}
	for _, name := range r.names {
		u := r.byName[name].User
		u.Keys, u.KeyURLs, u.Groups = value.Distinct(u.Keys), value.Distinct(u.KeyURLs), value.Distinct(u.Groups)
		for _, group := range u.Groups {
			used[group] = true
		}
		r.Plan.Users = append(r.Plan.Users, u)
	}
	r.checkIDs()
	r.checkShells()
	r.finishKeys()
	for _, group := range r.groups {
		if !used[group.Word()] {
			group.Warnf("names a group with no member, which is not made; list it under a user's groups")
		}
	}
	if allowed, _ := r.passwordLogin.Truth(); allowed {
		const text = unitfile.Header + "PasswordAuthentication yes\n"
		r.Generate("/etc/ssh/sshd_config.d/10-kiln.conf", []byte(text), r.passwordLogin.At)
	}
}
