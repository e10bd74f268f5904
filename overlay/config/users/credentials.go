package users

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/crypto/ssh"

	"kiln/overlay/config/draft"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

var (
	keyService = regexp.MustCompile(`^(?i:(github|gh|gitlab|gl|launchpad|lp)):\s*([\w.+-]+)$`)
	cryptHash  = regexp.MustCompile(`^\$[0-9a-z]{1,6}\$[./A-Za-z0-9$=,+-]{20,}$`)
	// fingerprint is as ssh-keygen -l prints it.
	fingerprint = regexp.MustCompile(`\bSHA256:[A-Za-z0-9+/]{43}`)
	// noAccount is what templates print for a variable with no value.
	noAccount = regexp.MustCompile(`^(?i)(\w+:\s*)?(none|null|nil|undefined|true|false)$`)
)

// keyURL returns where a service keeps a user's keys, or "" if text names no service.
func keyURL(text string) string {
	m := keyService.FindStringSubmatch(text)
	if m == nil {
		return ""
	}
	switch strings.ToLower(m[1]) {
	case "github", "gh":
		return "https://github.com/" + m[2] + ".keys"
	case "gitlab", "gl":
		return "https://gitlab.com/" + m[2] + ".keys"
	}
	return "https://launchpad.net/~" + m[2] + "/+sshkeys"
}

func (u *account) readKeys(v value.Value) { eachKey(v, u.addKey) }

// readRevokedKeys takes what readKeys does, and fingerprints.
func (r *Reader) readRevokedKeys(v value.Value) {
	eachKey(v, func(item value.Value, line string) {
		var named account
		if id := fingerprint.FindString(line); id != "" && plan.KeyID(line) == line {
			named.Keys = []string{id}
		} else {
			named.addKey(item, line)
		}
		for _, key := range slices.Concat(named.Keys, named.KeyURLs) {
			*draft.Entry(&r.revoked, plan.KeyID(key)) = item.At
		}
	})
}

// finishKeys takes the revoked keys from everyone, and says so where one is listed again.
func (r *Reader) finishKeys() {
	if len(r.revoked) == 0 {
		return
	}
	r.Plan.RevokedKeys = slices.Sorted(maps.Keys(r.revoked))
	order, listed := r.Order(), r.shared.listed
	for i := range r.Plan.Users {
		r.Plan.Users[i].Revoke(r.Plan.RevokedKeys)
		listed = append(listed, r.byName[r.Plan.Users[i].Name].listed...)
	}
	for _, key := range listed {
		if at := r.revoked[plan.KeyID(key.Text())]; at != nil && order[key.At.File] >= order[at.File] {
			key.Warnf("is ignored, as it is revoked at %s; remove one of the two", at)
		}
	}
}

func eachKey(v value.Value, add func(item value.Value, line string)) {
	for _, item := range v.Items() {
		if item.IsMap() && len(item.Node.Content) == 2 {
			// A space after the colon of "github: name", or in a key's comment, made a map of it.
			pair := item.Entries()[0]
			item = item.WithText(pair.Key + ": " + pair.Text())
		}
		text := item.Text()
		if strings.Contains(text, "PRIVATE KEY-----") {
			item.Errorf("is a private key; give the .pub file's content, and treat this key as exposed")
			continue
		}
		for _, line := range item.WithText(text).Lines() {
			add(item, line.Word())
		}
	}
}

func (u *account) addKey(v value.Value, line string) {
	address, err := url.Parse(line)
	switch {
	case line == "" || line[0] == '#':
	case noAccount.MatchString(line):
		v.Warnf("is ignored, as it looks like a template's empty variable and would let in a stranger; remove it")
	case keyURL(line) != "":
		u.addKey(v, keyURL(line))
	case err == nil && address.Host != "" && (address.Scheme == "https" || address.Scheme == "http"):
		u.KeyURLs, u.listed = append(u.KeyURLs, line), append(u.listed, v.WithText(line))
	default:
		if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err != nil || strings.ContainsRune(line, 0) {
			v.Warnf("is not a whole public key, github:NAME, gitlab:NAME or a URL, and is ignored; " +
				"paste the .pub file's one line")
			return
		}
		u.Keys, u.listed = append(u.Keys, line), append(u.listed, v.WithText(line))
	}
}

func (u *account) readImportIDs(v value.Value) {
	for _, id := range v.Words() {
		text := id.Word()
		if !strings.Contains(text, ":") {
			text = "lp:" + text
		}
		u.addKey(id, text)
	}
}

// readPassword takes a crypt hash or clear text.
func (u *account) readPassword(v value.Value) {
	text := v.Word()
	hashed := cryptHash.MatchString(text)
	if !hashed && strings.HasPrefix(text, "$") {
		v.Warnf("starts with $ but is not a whole crypt hash, so it is taken as clear text; " +
			"a shell may have expanded parts of it")
	}
	u.setPassword(v, hashed)
}

func (u *account) setPassword(v value.Value, hashed bool) {
	text := strings.TrimRight(v.Text(), "\r\n")
	if hashed {
		text = strings.TrimSpace(text)
	}
	switch {
	case text == "":
	case strings.ContainsFunc(text, unicode.IsControl):
		v.Errorf("must be one line, with no control character")
	case text == "RANDOM" || text == "R":
		v.Warnf("asks for a random password, which would have to be shown on the console; none is set")
	default:
		u.Password, u.Hashed, u.passwordAt = text, hashed, v.At
	}
}

// takePassword gives u the password of given, unless a later source gave u its own.
func (r *Reader) takePassword(u, given *account) {
	if order := r.Order(); given.Password != "" && order[given.passwordAt.File] >= order[u.passwordAt.File] {
		u.Password, u.Hashed, u.passwordAt = given.Password, given.Hashed, given.passwordAt
	}
}

func (r *Reader) readChpasswd(v value.Value) {
	change := func(v value.Value, name string, read func(*account)) {
		var given account
		if read(&given); given.Password != "" {
			r.refer(v, name, func(u *account) { r.takePassword(u, &given) })
		}
	}
	v.Read(value.Keys{
		"expire": value.Unsupported("passwords do not expire, as the config sets them at each boot"),
		"list": value.EachItem(func(item value.Value) {
			for _, line := range item.Lines() {
				if name, password, ok := strings.Cut(line.Text(), ":"); ok {
					change(item, strings.TrimSpace(name), func(u *account) { u.readPassword(item.WithText(password)) })
				} else if line.Word() != "" {
					item.Errorf("must hold lines of name:password")
				}
			}
		}),
		"users": value.EachItem(func(item value.Value) {
			item.Read(value.Keys{"name": value.Skip, "password": value.Skip, "type": value.Skip})
			password, kind := item.Get("password"), item.Get("type").OneOf("text", "hash", "RANDOM")
			change(item, accountName(item.Get("name")), func(u *account) {
				switch {
				case kind == "RANDOM" || password.IsEmpty():
					u.setPassword(item.WithText("RANDOM"), false)
				case kind == "text":
					u.setPassword(password, false)
				default:
					u.readPassword(password)
				}
			})
		}),
	})
}

// ReadNamedKeys takes GCP's lines of USER:KEY. A project's keys are mostly for people who have no login here.
func (r *Reader) ReadNamedKeys(v value.Value) {
	// The users are known only once all sources have been read.
	r.refer(v, loginUser, func(*account) {
		given := false
		for _, item := range v.Items() {
			name, key, _ := strings.Cut(item.Word(), ":")
			if name == "cloudinit" {
				name = cmp.Or(r.defaultName, loginUser)
			}
			if u := r.byName[name]; u != nil {
				u.readKeys(item.WithText(key))
				given = true
			}
		}
		if !given {
			v.Warnf("holds no key for a user of this node; put `%s:` before a key, or add its user under users", loginUser)
		}
	})
}
