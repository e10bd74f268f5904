package seed

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"kiln/internal/layout"
)

// copyCharts puts the image's chart archives where k3s serves them to its Helm jobs.
func (s *seeder) copyCharts() error {
	target := filepath.Join(s.DataDir, "server", "static", "charts")
	charts, err := fileNames(s.inImage(layout.ChartsDir))
	if err != nil {
		return err
	}
	var errs []error
	for _, name := range charts {
		errs = append(errs, copyFile(s.inImage(layout.ChartsDir, name), filepath.Join(target, name)))
	}
	for _, name := range s.last.Charts {
		switch {
		case slices.Contains(charts, name):
		case s.Hold:
			charts = append(charts, name)
		default:
			errs = append(errs, removeFile(filepath.Join(target, filepath.Base(name))))
		}
	}
	s.next.Charts = charts
	return errors.Join(errs...)
}

func copyFile(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return writeFile(to, data)
}
