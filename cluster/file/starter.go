package file

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"kiln/boards"
	"kiln/image/spec/starter"
	"kiln/internal/schema"
	"kiln/k3s"
)

//go:embed starter.yaml
var starterText string

// Start writes a new cluster file and its schema, and returns their paths. The owner's key may be empty.
func Start(path, owner string) ([]string, error) {
	if _, err := os.Lstat(path); err == nil {
		return nil, fmt.Errorf("%s is already there; edit it, or name another", path)
	}
	schemaFile, err := starter.WriteSchema(filepath.Dir(path), "cluster", Schema)
	if err != nil {
		return nil, err
	}
	owners := " []"
	if owner != "" {
		owners = "\n  - " + owner
	}
	fill := strings.NewReplacer("NAME", strconv.Quote(starter.Name(filepath.Dir(path))), " OWNERS", owners)
	return []string{path, schemaFile}, atomicwriter.WriteFile(path, []byte(fill.Replace(starterText)), 0o644)
}

// Schema returns the JSON Schema of a cluster file.
func Schema() ([]byte, error) {
	s := schema.Of(reflect.TypeFor[Cluster]())
	node := s.Properties["nodes"].Items
	node.Properties["role"].Examples = []string{string(k3s.Server), string(k3s.Agent)}
	node.Properties["board"].Examples = boards.Names()
	return json.MarshalIndent(s.Document("A cluster file for kiln"), "", " ")
}
