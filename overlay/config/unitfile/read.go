package unitfile

import (
	"regexp"
	"strings"
)

// Line is one setting or section header.
type Line struct {
	Text string
	// Number and Last are those of the first and last line that it takes up in the file.
	Number, Last int
}

// Lines returns the lines of a unit or an environment file, less comments, with continued ones joined.
func Lines(text string) []Line {
	var lines []Line
	var pieces []string
	first, number := 0, 0
	for line := range strings.Lines(text + "\n\n") {
		number++
		if line = strings.TrimRight(line, " \t\r\n"); strings.IndexAny(strings.TrimSpace(line), "#;") == 0 {
			continue
		}
		if len(pieces) == 0 {
			first = number
		}
		line, continues := strings.CutSuffix(line, `\`)
		if pieces = append(pieces, line); continues {
			continue
		}
		if whole := strings.TrimSpace(strings.Join(pieces, "")); whole != "" {
			lines = append(lines, Line{whole, first, number})
		}
		pieces = nil
	}
	return lines
}

const quotedText = `"(?:[^"\\]|\\.)*"|'[^']*'`

var (
	quoted      = regexp.MustCompile(quotedText)
	wholeQuoted = regexp.MustCompile(`^(` + quotedText + `)(\s+#.*)?$`)
	word        = regexp.MustCompile(`(?:` + quotedText + `|\S)+`)
	unescaper   = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\$`, `$`, "\\`", "`")
)

// Unquote takes the quotes off a value that is wholly within them.
func Unquote(text string) string {
	m := wholeQuoted.FindStringSubmatch(text)
	switch {
	case m == nil:
		return text
	case text[0] == '"':
		return unescaper.Replace(m[1][1 : len(m[1])-1])
	}
	return m[1][1 : len(m[1])-1]
}

// Words splits a command line, or a list of variables, at the spaces outside quotes.
func Words(text string) []string {
	words := word.FindAllString(text, -1)
	for i := range words {
		words[i] = quoted.ReplaceAllStringFunc(words[i], Unquote)
	}
	return words
}
