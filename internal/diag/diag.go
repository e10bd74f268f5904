// Package diag describes faults in the files that users write.
package diag

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// Severity says whether a diagnostic stops the work.
type Severity string

// The severities.
const (
	Warning Severity = "warning"
	Error   Severity = "error"
)

// Pos is a place in a file. Line is 0 where the whole file is meant.
type Pos struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

func (p Pos) String() string {
	if p.Line == 0 {
		return p.File
	}
	return p.File + ":" + strconv.Itoa(p.Line)
}

// Diagnostic is one finding. Its message gives the cause and the remedy, and never a secret.
type Diagnostic struct {
	Severity Severity `json:"severity"`
	Pos
	Message string `json:"message"`
}

// Errorf returns an error that names a place.
func Errorf(at Pos, format string, args ...any) Diagnostic {
	return Diagnostic{Error, at, fmt.Sprintf(format, args...)}
}

// At gives err a place, unless it is a Diagnostic and has its own.
func At(at Pos, err error) Diagnostic {
	if d, ok := errors.AsType[Diagnostic](err); ok {
		return d
	}
	return Errorf(at, "%v", err)
}

func (d Diagnostic) Error() string {
	if d.File == "" {
		return Printable(d.Message)
	}
	return Printable(fmt.Sprintf("%s: %s", d.Pos, d.Message))
}

// List collects diagnostics in the order found.
type List []Diagnostic

// Errorf adds an error.
func (l *List) Errorf(at Pos, format string, args ...any) {
	*l = append(*l, Errorf(at, format, args...))
}

// Warnf adds a warning.
func (l *List) Warnf(at Pos, format string, args ...any) {
	*l = append(*l, Diagnostic{Warning, at, fmt.Sprintf(format, args...)})
}

// Add adds err, unless it is nil, as an error that is placed as At places it.
func (l *List) Add(at Pos, err error) {
	if err != nil {
		*l = append(*l, At(at, err))
	}
}

// Err joins the errors in the list. It is nil if there are only warnings.
func (l List) Err() error {
	var errs []error
	for _, d := range l {
		if d.Severity == Error {
			errs = append(errs, d)
		}
	}
	return errors.Join(errs...)
}

// String gives one line for each diagnostic.
func (l List) String() string {
	var b strings.Builder
	for _, d := range l {
		fmt.Fprintf(&b, "%s: %s\n", d.Severity, d.Error())
	}
	return b.String()
}

// Printable escapes control characters, so that users' text cannot steer a terminal or forge a line.
func Printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Suggest returns `; did you mean "x"?` for the known name nearest to word, or "" if none is near.
func Suggest(word string, known []string) string {
	best, limit := "", min(len(word)/3+2, 4)
	for _, name := range known {
		if len(word) >= len(name)+limit {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(name)); d < limit {
			best, limit = name, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// SuggestOrList is Suggest, but lists the known names if none is near.
func SuggestOrList(word string, known []string) string {
	return cmp.Or(Suggest(word, known), "; use one of "+strings.Join(known, ", "))
}
