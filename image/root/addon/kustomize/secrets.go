package kustomize

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/yamldoc"
)

// secrets are the lines that a message must not show. kustomize quotes whole patches and objects in its errors.
type secrets []string

// minSecret is the length below which hiding a text would only garble a message.
const minSecret = 4

// secretKeys hold the values of a Secret, of a generator, or of a patch that may be for either.
var secretKeys = []string{"data", "stringData", "literals", "patch", "jsonOp", "value"}

func (s *secrets) note(roots []*yaml.Node) {
	for _, root := range roots {
		// Other objects have a kind, and a JSON patch has none.
		kind := field(root, "kind")
		if among([]string{"", "Secret", "List", "Kustomization", "Component"}, kind) ||
			field(root, "apiVersion") == "builtin" {
			s.collect(root, false)
		}
	}
}

func (s *secrets) collect(n *yaml.Node, secret bool) {
	switch n.Kind {
	case yaml.MappingNode:
		for _, f := range yamldoc.Fields(n) {
			s.collect(f.Value, secret || among(secretKeys, f.Key.Value))
		}
	case yaml.SequenceNode:
		for _, item := range n.Content {
			s.collect(item, secret)
		}
	default:
		if !secret && !strings.Contains(n.Value, "\n") { // text of several lines is a patch or a config
			return
		}
		for line := range strings.Lines(n.Value) {
			if line = strings.TrimSpace(line); len(line) >= minSecret {
				quoted := strconv.Quote(line)
				*s = append(*s, line, quoted[1:len(quoted)-1])
			}
		}
	}
}

func (s secrets) hide(message string) string {
	slices.SortFunc(s, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range s {
		message = strings.ReplaceAll(message, secret, "***")
	}
	return message
}
