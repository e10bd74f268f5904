package yamldoc

import (
	"bytes"
	"regexp"
	"strings"

	"kiln/internal/diag"
)

// CheckBulk refuses a file that is past the limits without parsing it, which costs some 200 bytes a
// value. Parse calls it; it is exported for YAML that a library parses. Its error is a diag.Diagnostic.
func CheckBulk(file string, data []byte) error {
	return CheckMarks(file, data, MaxNodes, func(at diag.Pos) error {
		return diag.Errorf(at, "holds more than the limit of %d values; split it into several files", MaxNodes)
	})
}

var blockStart = regexp.MustCompile(`(^|\s)[|>][-+0-9]{0,2}\s*$`)

// CheckMarks is CheckBulk with another limit. It counts the punctuation that starts a value, outside
// quotes, comments and blocks of text.
func CheckMarks(file string, data []byte, limit int, tooMany func(diag.Pos) error) error {
	switch {
	case len(data) > MaxSize:
		return diag.Errorf(diag.Pos{File: file}, "is larger than the limit of %d MiB", MaxSize>>20)
	case len(data) <= limit:
		return nil
	}
	text, err := Text(data)
	if err != nil {
		return nil // the parser says why
	}
	counter := markCounter{limit: limit}
	// A block's lines are indented at least as far as its first.
	number, blockIndent, blockOpens := 0, -1, false
	for line := range bytes.Lines(text) {
		number++
		words := bytes.TrimLeft(line, " ")
		indent := len(line) - len(words)
		switch {
		case len(bytes.TrimSpace(words)) == 0:
			continue
		case blockOpens && indent > 0:
			blockIndent, blockOpens = indent, false
			continue
		case blockIndent > 0 && indent >= blockIndent:
			continue
		}
		code := counter.scan(words)
		blockIndent = -1
		blockOpens = counter.quote == 0 && bytes.ContainsAny(code, "|>") && blockStart.Match(code[max(len(code)-16, 0):])
		switch at := (diag.Pos{File: file, Line: number}); {
		case counter.marks <= limit:
		case counter.open > limit/2:
			return diag.Errorf(at, "is nested more than %d levels deep", MaxDepth)
		default:
			return tooMany(at)
		}
	}
	return nil
}

// markCounter counts the marks that start a value, until they pass its limit.
type markCounter struct {
	marks, limit int
	// open counts the brackets that are not yet closed.
	open  int
	quote byte
}

// scan returns the line without its comment.
func (m *markCounter) scan(line []byte) []byte {
	last := byte(',')
	for i := 0; i < len(line) && m.marks <= m.limit; i++ {
		c := line[i]
		switch {
		case m.quote == '"' && c == '\\', m.quote == '\'' && c == '\'' && i+1 < len(line) && line[i+1] == '\'':
			i++
		case m.quote != 0:
			if c == m.quote {
				m.quote = 0
			}
		case c == ' ' || c == '\t':
			continue
		case c == '#' && (i == 0 || line[i-1] == ' '):
			return line[:i]
		case (c == '"' || c == '\'') && strings.IndexByte(",:-[{", last) >= 0:
			m.quote = c
		case c == '[' || c == '{':
			m.marks++
			m.open++
		case c == ']' || c == '}':
			m.open--
		case c == ',', (c == '-' || c == ':' || c == '?') && (i+1 == len(line) || line[i+1] <= ' '):
			m.marks++
		}
		last = c
	}
	return line
}
