package config

import (
	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
	"kiln/overlay/config/value"
)

// parse is yamldoc.Parse with a tighter limit, which is checked before the slow work is done.
func parse(file string, data []byte) ([]*yaml.Node, error) {
	if err := checkBulk(file, data); err != nil {
		return nil, err
	}
	roots, err := yamldoc.Parse(file, data)
	if err != nil {
		return nil, err
	}
	if countValues(roots) > value.MaxValues {
		return nil, tooMany(diag.Pos{File: file})
	}
	return roots, nil
}

func tooMany(at diag.Pos) error {
	return diag.Errorf(at, "holds more than the limit of %d values; put large files under files: in kiln.yaml", value.MaxValues)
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

// checkBulk allows two marks for each value: an empty list in a list has that many.
func checkBulk(file string, data []byte) error {
	return yamldoc.CheckMarks(file, data, 2*value.MaxValues, tooMany)
}
