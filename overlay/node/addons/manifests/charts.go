package manifests

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"kiln/internal/layout"
	"kiln/internal/store"
)

// copyCharts puts the image's chart archives where k3s serves them to its Helm jobs.
func (s *preparer) copyCharts() error {
	charts, err := store.Names(s.inImage(layout.ChartsDir))
	if err != nil {
		return err
	}
	var errs []error
	for _, name := range charts {
		data, err := os.ReadFile(s.inImage(layout.ChartsDir, name))
		if err == nil {
			err = write(filepath.Join(s.K3s.ChartsDir(), name), data)
		}
		errs = append(errs, err)
	}
	for _, name := range s.last.Charts {
		switch {
		case slices.Contains(charts, name):
		case s.Hold:
			charts = append(charts, name)
		default:
			errs = append(errs, store.UnlessMissing(os.Remove(filepath.Join(s.K3s.ChartsDir(), filepath.Base(name)))))
		}
	}
	s.next.Charts = charts
	return errors.Join(errs...)
}
