package userdata

import (
	"regexp"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
	"kiln/overlay/config/draft"
)

// maxSalvage bounds the text of one key that is parsed again.
const maxSalvage = 256 << 10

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

// salvage reads the Access keys of text that does not parse as a whole. It parses each key apart, and
// if that fails each item of the key's list.
func (r *Reader) salvage(data []byte) {
	keys, budget, number := r.Access, maxSalvage, 0
	var blocks []*block
	var open *block
	for line := range strings.Lines(draft.PlainText(data[:min(len(data), yamldoc.MaxSize)])) {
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
		if !r.readBlock(*b) {
			for _, item := range b.items() {
				r.readBlock(item)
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

func (r *Reader) readBlock(b block) bool {
	file := r.Part.Layer.File
	roots, err := draft.Parse(file, []byte(strings.Join(b.lines, "")))
	for _, root := range roots {
		place := func(line int) diag.Pos { return diag.Pos{File: file, Line: b.first + line - 1} }
		if v := r.Root(file, root).Embed(root, place); v.IsMap() {
			v.ReadKnown(r.Access)
		}
	}
	return err == nil
}
