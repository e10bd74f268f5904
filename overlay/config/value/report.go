package value

import (
	"errors"
	"fmt"
	"io/fs"

	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
)

// MaxValues is far above any config, and low enough to be read in a fraction of a second.
const MaxValues = 100_000

// maxDiagnostics of each severity keep a file of nonsense from flooding a console.
const maxDiagnostics = 100

// Report collects the faults of one translation.
type Report struct {
	List             diag.List
	errors, warnings int
	// pieces counts the values that were read out of text.
	pieces int
}

// Root returns the top of a document.
func (r *Report) Root(file string, n *yaml.Node) Value {
	return Value{At: diag.Pos{File: file}, report: r}.child(n, "", n)
}

// Errorf adds an error.
func (r *Report) Errorf(at diag.Pos, format string, args ...any) {
	r.Add(diag.Errorf(at, format, args...))
}

// Warnf adds a warning.
func (r *Report) Warnf(at diag.Pos, format string, args ...any) {
	r.Add(diag.Diagnostic{Severity: diag.Warning, Pos: at, Message: fmt.Sprintf(format, args...)})
}

// AddError adds err, at its own place if it has one.
func (r *Report) AddError(at diag.Pos, err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			r.AddError(at, err)
		}
		return
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok && failure.Path == at.File {
		err = fmt.Errorf("cannot be read: %w", failure.Err)
	}
	r.Add(diag.At(at, err))
}

// Add adds diagnostics that were made elsewhere.
func (r *Report) Add(list ...diag.Diagnostic) {
	for _, d := range list {
		count := &r.warnings
		if d.Severity == diag.Error {
			count = &r.errors
		}
		if *count++; *count == maxDiagnostics+1 {
			d.Message = "further " + string(d.Severity) + "s are not shown; mend those above first"
		}
		if *count <= maxDiagnostics+1 {
			r.List = append(r.List, d)
		}
	}
}

// Full reports whether further warnings are dropped.
func (r *Report) Full() bool { return r.warnings > maxDiagnostics }

// Clean runs read, and reports whether it added no error.
func (r *Report) Clean(read func()) bool {
	before := r.errors
	read()
	return r.errors == before
}
