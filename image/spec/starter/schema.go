package starter

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"

	"github.com/moby/sys/atomicwriter"

	"kiln/boards"
	"kiln/image/spec"
	"kiln/internal/diag"
	"kiln/internal/schema"
	"kiln/k3s"
	"kiln/overlay/config"
)

// Schemas returns the names that Schema takes.
func Schemas() []string { return []string{"spec", "config"} }

// Schema returns the JSON Schema of kiln.yaml or of a cloud-config.
func Schema(name string) ([]byte, error) {
	switch name {
	case "spec":
		s := schema.Of(reflect.TypeFor[spec.Spec]())
		s.Properties["boards"].Items.Examples = boards.Names()
		s.Properties["components"].Items.Examples = k3s.K3s.ComponentNames()
		s.Properties["k3s"].Properties["source"].Examples = spec.Sources
		s.Properties["addons"].Items.Properties["mode"].Examples = spec.Modes
		return json.MarshalIndent(s.Document("A spec for kiln"), "", " ")
	case "config":
		return config.Schema()
	}
	return nil, fmt.Errorf("unknown schema %q%s", name, diag.SuggestOrList(name, Schemas()))
}

// writeSchemas puts the schemas where the starter files tell editors to look.
func writeSchemas(dir string) (written []string, _ error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	for _, name := range Schemas() {
		file := filepath.Join(dir, name+".json")
		text, err := Schema(name)
		if err == nil {
			err = atomicwriter.WriteFile(file, append(text, '\n'), 0o644)
		}
		if err != nil {
			return nil, err
		}
		written = append(written, file)
	}
	return written, nil
}
