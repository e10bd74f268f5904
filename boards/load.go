package boards

import (
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
)

//go:embed *.yaml
var builtIn embed.FS

// Load returns the built-in board of that name or, given a path to a YAML file, the board in it.
func Load(nameOrPath string) (*Board, error) {
	if IsPath(nameOrPath) {
		data, err := yamldoc.ReadFile(nameOrPath)
		if err != nil {
			return nil, fmt.Errorf("cannot read the board file: %w", err)
		}
		return parse(nameOrPath, data)
	}
	file := strings.ToLower(nameOrPath) + ".yaml"
	data, err := builtIn.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("unknown board %q%s", nameOrPath, diag.SuggestOrList(nameOrPath, Names()))
	}
	return parse(file, data)
}

// IsPath reports whether Load takes its argument for a file.
func IsPath(nameOrPath string) bool {
	lower := strings.ToLower(nameOrPath)
	return strings.ContainsAny(lower, `/\`) || strings.HasSuffix(lower, ".yaml") || strings.HasSuffix(lower, ".yml")
}

// Names returns the names of the built-in boards in order.
func Names() []string {
	names, _ := fs.Glob(builtIn, "*.yaml") // fails only for a bad pattern
	for i, file := range names {
		names[i] = strings.TrimSuffix(file, ".yaml")
	}
	slices.Sort(names)
	return names
}

// All returns the built-in boards in order of name.
func All() []*Board {
	var all []*Board
	for _, name := range Names() {
		board, err := Load(name)
		if err != nil {
			panic(err) // the files are compiled in, and tested
		}
		all = append(all, board)
	}
	return all
}

func parse(file string, data []byte) (*Board, error) {
	var board Board
	places, err := yamldoc.DecodeFile(file, data, &board)
	if board.Format > format {
		return nil, diag.Errorf(places.At("format"),
			"the board file has format %d and this kiln reads up to %d; use a newer kiln", board.Format, format)
	}
	if err != nil {
		return nil, err
	}
	if board.Base != "" {
		if err := board.inherit(file, data); err != nil {
			return nil, diag.Errorf(places.At("base"), "%v", err)
		}
	}
	board.normalize()
	if err := board.check(places); err != nil {
		return nil, err
	}
	return &board, nil
}

// inherit decodes the board's file again, over its base.
func (b *Board) inherit(file string, data []byte) error {
	if IsPath(b.Base) {
		return fmt.Errorf("base must be a built-in board: %s", strings.Join(Names(), ", "))
	}
	base, err := Load(b.Base)
	if err != nil {
		return err
	}
	*b = *base
	b.Name = "" // images and lock entries go by it, so it must be the board's own
	_, err = yamldoc.DecodeFile(file, data, b)
	return err
}
