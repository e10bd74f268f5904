//go:build linux

package kept

import (
	"bytes"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"kiln/internal/store"
	"kiln/overlay/node/host/accounts"
)

// A Change is what a once-only command did to one path.
type Change struct {
	Before *store.Entry `json:"before"`
	After  *store.Entry `json:"after"`
	Over   Layer        `json:"over,omitempty"`
}

// A Layer is what had made the file that a command changed.
type Layer string

// The layers.
const (
	OverImage  Layer = ""
	OverAppend Layer = "append" // the config, by appending to the image's
	OverFile   Layer = "file"   // the config alone
)

// Redo makes the change to what is now at path. If that has itself changed in the same place, it
// returns the command's version and false.
func (c Change) Redo(path string, now *store.Entry) (_ *store.Entry, fits bool) {
	if now.Equal(c.Before) || now.Equal(c.After) {
		return c.After, true
	}
	if !now.IsFile() || !c.Before.IsFile() || !c.After.IsFile() {
		return c.After, false
	}
	merged := &store.Entry{
		Mode: mergeValue(c.Before.Mode, c.After.Mode, now.Mode),
		UID:  mergeValue(c.Before.UID, c.After.UID, now.UID),
		GID:  mergeValue(c.Before.GID, c.After.GID, now.GID),
	}
	before, after := string(c.Before.Content), string(c.After.Content)
	if lists, ok := accountFiles[path]; ok {
		merged.Content = mergeAccounts(before, after, string(now.Content), lists)
		return merged, true
	}
	edits, fits := udiff.Merge(udiff.Lines(before, string(now.Content)), udiff.Lines(before, after))
	content, err := udiff.ApplyBytes(c.Before.Content, edits)
	// Binary files have no lines to merge.
	binary := bytes.IndexByte(content, 0) >= 0 && before != after && before != string(now.Content)
	if fits = fits && err == nil && !binary; !fits {
		content = c.After.Content
	}
	merged.Content = content
	return merged, fits
}

func mergeValue[T comparable](before, after, now T) T {
	if before == after {
		return now
	}
	return after
}

// accountFiles are tables with a name in the first field. Each has the fields that list members.
var accountFiles = map[string][]int{
	"/etc/passwd": nil, "/etc/shadow": nil, "/etc/group": {3}, "/etc/gshadow": {2, 3},
}

// mergeAccounts goes by name, field and member. By lines, a command that added one member to a group
// would keep in it all those that the config had put there.
func mergeAccounts(before, after, now string, lists []int) []byte {
	beforeRows, afterRows, nowRows := accounts.Rows(before), accounts.Rows(after), accounts.Rows(now)
	var merged []byte
	add := func(row []string) { merged = append(merged, strings.Join(row, ":")+"\n"...) }
	for _, row := range nowRows {
		was, is := accounts.FindRow(beforeRows, row[0]), accounts.FindRow(afterRows, row[0])
		if was != nil && is == nil {
			continue
		}
		for i := range min(len(row), len(is)) {
			switch listsMembers := slices.Contains(lists, i); {
			case i < len(was) && listsMembers:
				row[i] = mergeMembers(was[i], is[i], row[i])
			case i < len(was):
				row[i] = mergeValue(was[i], is[i], row[i])
			case listsMembers:
				row[i] = mergeMembers("", is[i], row[i])
			}
		}
		add(row)
	}
	for _, row := range afterRows {
		if accounts.FindRow(beforeRows, row[0]) == nil && accounts.FindRow(nowRows, row[0]) == nil {
			add(row)
		}
	}
	return merged
}

func mergeMembers(before, after, now string) string {
	has := func(list, name string) bool { return slices.Contains(strings.Split(list, ","), name) }
	var members []string
	for name := range strings.SplitSeq(now+","+after, ",") {
		if name != "" && !slices.Contains(members, name) && mergeValue(has(before, name), has(after, name), has(now, name)) {
			members = append(members, name)
		}
	}
	return strings.Join(members, ",")
}

// RedoOnFile makes the changes to a file of the config's, but for those that the config has overtaken.
func RedoOnFile(path string, changes []Change, file *store.Entry) (_ *store.Entry, allFit bool) {
	allFit = true
	for _, c := range changes {
		if c.Over != OverFile {
			continue
		}
		if edited, fits := c.Redo(path, file); fits {
			file = edited
		} else {
			allFit = false
		}
	}
	return file, allFit
}
