//go:build linux

package accounts

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// accountPaths are what the account tools write.
var accountPaths = []string{"/etc/passwd", "/etc/shadow", "/etc/group", "/etc/gshadow", "/etc/subuid", "/etc/subgid"}

// Rows splits the text of passwd, group or their like into fields.
func Rows(table string) (all [][]string) {
	for line := range strings.Lines(table) {
		all = append(all, strings.Split(strings.TrimSuffix(line, "\n"), ":"))
	}
	return all
}

// FindRow returns the row that starts with name, or nil.
func FindRow(table [][]string, name string) []string {
	if i := slices.IndexFunc(table, func(row []string) bool { return row[0] == name }); i >= 0 {
		return table[i]
	}
	return nil
}

// Lookup returns the fields of name's line in /etc/passwd or /etc/group, or nil.
func (db DB) Lookup(file, name string) []string {
	text, _ := os.ReadFile(db.path("/etc", file)) // no file, no entry
	for line := range strings.Lines(string(text)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) >= 4 && (fields[0] == name || fields[2] == name) {
			return fields
		}
	}
	return nil
}

// Owner resolves "user" or "user:group". What is not given is -1, which chown leaves alone.
func (db DB) Owner(text string) (uid, gid int, err error) {
	id := func(file, kind, name string) (int, error) {
		if name == "" {
			return -1, nil
		}
		if fields := db.Lookup(file, name); fields != nil {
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
