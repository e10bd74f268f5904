package debian

import (
	"iter"
	"strings"
)

// paragraph is the text of one stanza of a control file. Fields are found on demand and not copied,
// since an index has 70,000 stanzas and a build looks into a few hundred.
type paragraph string

func paragraphs(text string) iter.Seq[paragraph] {
	return func(yield func(paragraph) bool) {
		start, end := 0, 0
		for line := range strings.Lines(text) {
			if strings.TrimSpace(line) == "" {
				if end > start && !yield(paragraph(text[start:end])) {
					return
				}
				start = end + len(line)
			}
			end += len(line)
		}
		if end > start {
			yield(paragraph(text[start:end]))
		}
	}
}

// field returns a field's value with its continuation lines, or "".
func (p paragraph) field(name string) string {
	start, end := -1, 0
	for line := range strings.Lines(string(p)) {
		if start >= 0 && !isContinuation(line) {
			break
		}
		if start < 0 && hasName(line, name) {
			start = end + len(name) + 1
		}
		end += len(line)
	}
	if start < 0 {
		return ""
	}
	return strings.TrimSpace(string(p[start:end]))
}

func (p paragraph) words(name string) []string { return strings.Fields(p.field(name)) }

func isContinuation(line string) bool { return line[0] == ' ' || line[0] == '\t' }

func hasName(line, name string) bool {
	return len(line) > len(name) && line[len(name)] == ':' && strings.EqualFold(line[:len(name)], name)
}
