package config

import (
	"regexp"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
	"kiln/overlay/config/value"
)

// maxSalvage bounds the text of one key that is parsed again.
const maxSalvage = 256 << 10

// accessKeys are those that let an owner reach the node and log in.
func (t *translator) accessKeys() value.Keys {
	all, keys := t.topKeys(), value.Keys{}
	for _, name := range []string{"ssh_authorized_keys", "ssh_revoked_keys", "ssh_import_id", "user", "users", "network"} {
		keys[name] = all[name]
	}
	return keys
}

// readAccess reads no more of a refused config than its owner needs to log in and mend it.
func (t *translator) readAccess(v value.Value) {
	keys := t.accessKeys()
	for _, entry := range v.Entries() {
		if name := keys.Find(entry.Key); name != "" && !entry.IsNull() {
			keys[name](entry)
		}
	}
}

var (
	topKey   = regexp.MustCompile(`^["']?([\w-]+)["']? *:`)
	listItem = regexp.MustCompile(`^ *- `)
	// templatePassword would be taken for the password itself.
	templatePassword = regexp.MustCompile(`(?im)^([ -]*\w*passwd *:).*\{[{%].*$`)
	mendPasted       = strings.NewReplacer("\t", "  ", "\u00a0", " ", "“", `"`, "”", `"`, "‘", "'", "’", "'")
)

// block is a top-level key of a config that does not parse, with the lines under it.
type block struct {
	first int
	lines []string
}

// salvage does readAccess for text that does not parse as a whole. It parses each key apart, and
// if that fails each item of the key's list.
func (t *translator) salvage(data []byte) {
	keys, budget, number := t.accessKeys(), maxSalvage, 0
	var blocks []*block
	var open *block
	for line := range strings.Lines(plainText(data[:min(len(data), yamldoc.MaxSize)])) {
		number++
		if strings.IndexAny(line, " \t\n#-\u00a0") != 0 || strings.HasPrefix(line, "---") {
			open = nil
			if m := topKey.FindStringSubmatch(line[:min(len(line), 64)]); m != nil && keys.Find(m[1]) != "" {
				open = &block{first: number}
				blocks = append(blocks, open)
			}
		}
		if open == nil {
			continue
		}
		if budget -= len(line) + 64; budget < 0 {
			// Half a user might lack the line that limits them.
			blocks = blocks[:len(blocks)-1]
			break
		}
		open.lines = append(open.lines, templatePassword.ReplaceAllString(mendPasted.Replace(line), "$1"))
	}
	for _, b := range blocks {
		if !t.readBlock(*b) {
			for _, item := range b.items() {
				t.readBlock(item)
			}
		}
	}
}

// items returns the key with each item of its list in turn.
func (b block) items() []block {
	var items []block
	indent := 0
	for i, line := range b.lines[1:] {
		switch dash := len(listItem.FindString(line)); {
		case dash > 0 && (items == nil || dash <= indent || !strings.Contains(b.lines[0], "user")):
			items, indent = append(items, block{b.first + i, []string{b.lines[0], line}}), dash
		case items != nil:
			last := &items[len(items)-1]
			last.lines = append(last.lines, line)
		case strings.TrimSpace(line) != "" && !strings.HasPrefix(strings.TrimSpace(line), "#"):
			return nil
		}
	}
	return items
}

func (t *translator) readBlock(b block) bool {
	file := t.part.layer.File
	roots, err := parse(file, []byte(strings.Join(b.lines, "")))
	for _, root := range roots {
		place := func(line int) diag.Pos { return diag.Pos{File: file, Line: b.first + line - 1} }
		if v := t.report.Root(file, root).Embed(root, place); v.IsMap() {
			t.readAccess(v)
		}
	}
	return err == nil
}
