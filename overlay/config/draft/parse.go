package draft

import (
	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

// Parse is yamldoc.Parse with a tighter limit, which is checked before the slow work is done.
func Parse(file string, data []byte) ([]*yaml.Node, error) {
	if err := CheckBulk(file, data); err != nil {
		return nil, err
	}
	roots, err := yamldoc.Parse(file, data)
	if err != nil {
		return nil, err
	}
	if countValues(roots) > value.MaxValues {
		return nil, TooMany(diag.Pos{File: file})
	}
	return roots, nil
}

// TooMany is the fault of a file that is past the limit.
func TooMany(at diag.Pos) error {
	return diag.Errorf(at, "holds more than the limit of %d values; "+
		"put large files under files: in kiln.yaml", value.MaxValues)
}

func countValues(nodes []*yaml.Node) int {
	count := len(nodes)
	for _, n := range nodes {
		if n.Kind == yaml.MappingNode {
			count -= len(n.Content) / 2
		}
		count += countValues(n.Content)
	}
	return count
}

// CheckBulk refuses a file that is past the limit. It allows two marks for each value, as an empty list
// in a list has that many.
func CheckBulk(file string, data []byte) error {
	return yamldoc.CheckMarks(file, data, 2*value.MaxValues, TooMany)
}

// Documents parses the YAML in a file that v gives.
func (d *Draft) Documents(v value.Value, f File) []value.Value {
	roots, err := Parse(f.Path, f.Content)
	if err != nil {
		fault := diag.At(f.ContentAt, err)
		d.Errorf(f.Place(fault.Line), "%s %s", f.Path, fault.Message)
	}
	var documents []value.Value
	for _, root := range roots {
		documents = append(documents, v.Embed(root, f.Place))
	}
	return documents
}

// Embedded parses the YAML that a value holds as text.
func (d *Draft) Embedded(v value.Value, data []byte) []value.Value {
	f := File{File: plan.File{Content: data, Path: v.Path}}
	f.Locate(v, v.Node.Value != string(data))
	return d.Documents(v, f)
}
