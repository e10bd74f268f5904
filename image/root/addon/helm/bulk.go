package helm

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chart/loader"

	"kiln/internal/yamldoc"
)

// maxArchiveDepth limits packed charts within packed charts.
const maxArchiveDepth = 10

// loadedYAML are the files that Helm parses when it loads a chart or subchart.
var loadedYAML = []string{"Chart.yaml", "Chart.lock", "values.yaml", "requirements.yaml", "requirements.lock"}

// checkChartBulk applies the limits on YAML to a chart's folder or archive, before Helm pays for
// parsing it. What cannot be read is left for Helm to report.
func checkChartBulk(name string) error {
	if info, err := os.Stat(name); err != nil || !info.IsDir() {
		data, _ := os.ReadFile(name)
		return checkArchiveBulk(name, data, 0)
	}
	return fs.WalkDir(os.DirFS(name), ".", func(rel string, _ fs.DirEntry, _ error) error {
		if !isLoaded(rel) {
			return nil
		}
		data, _ := yamldoc.ReadFile(path.Join(name, rel))
		return checkFileBulk(path.Join(name, rel), data, 0)
	})
}

func isLoaded(rel string) bool {
	isSubchart := strings.HasPrefix(rel, "charts/")
	return slices.Contains(loadedYAML, rel) ||
		isSubchart && (slices.Contains(loadedYAML, path.Base(rel)) || path.Ext(rel) == ".tgz")
}

func checkFileBulk(name string, data []byte, depth int) error {
	if path.Ext(name) == ".tgz" {
		return checkArchiveBulk(name, data, depth+1)
	}
	return yamldoc.CheckBulk(name, data)
}

func checkArchiveBulk(name string, data []byte, depth int) error {
	if depth > maxArchiveDepth {
		return fmt.Errorf("%s is packed more than %d charts deep", name, maxArchiveDepth)
	}
	files, _ := loader.LoadArchiveFiles(bytes.NewReader(data))
	for _, f := range files {
		if !isLoaded(f.Name) {
			continue
		}
		if err := checkFileBulk(path.Join(name, f.Name), f.Data, depth); err != nil {
			return err
		}
	}
	return nil
}
