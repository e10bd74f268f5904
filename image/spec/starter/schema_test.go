package starter

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"
)

func TestSchemasAcceptTheExamplesAndNoTypo(t *testing.T) {
	dir := t.TempDir()
	if _, err := Write(dir); err != nil {
		t.Fatal(err)
	}
	// validate takes the schema that a starter file names, as an editor would.
	validate := func(starter string, text []byte) error {
		comment, _ := os.ReadFile(filepath.Join(dir, starter))
		named := regexp.MustCompile(`\$schema=(\S+)`).FindSubmatch(comment)[1]
		schema, err := jsonschema.NewCompiler().Compile(filepath.Join(dir, string(named)))
		if err != nil {
			t.Fatal(err)
		}
		var value any
		if err := yaml.Unmarshal(text, &value); err != nil {
			t.Fatal(err)
		}
		return schema.Validate(value)
	}
	files, _ := filepath.Glob("../../../examples/*/*.yaml")
	for _, file := range append(files, filepath.Join(dir, "kiln.yaml"), filepath.Join(dir, "config.yaml")) {
		text, err := os.ReadFile(file)
		if filepath.Base(file) == "kiln.yaml" {
			err = validate("kiln.yaml", text)
		} else if bytes.HasPrefix(text, []byte("#cloud-config")) {
			err = validate("config.yaml", text)
		}
		if err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
	if validate("kiln.yaml", []byte("addons: [{name: a, chart: {valeus: {}}}]")) == nil {
		t.Error("a misspelt key passes")
	}
}
