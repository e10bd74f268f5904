package built

import (
	"errors"
	"io/fs"

	"kiln/image/disk"
	"kiln/internal/layout"
	"kiln/internal/yamldoc"
	"kiln/overlay/config"
	"kiln/overlay/config/plan"
)

// BakedConfig returns the config in an image's root, if there is one.
func BakedConfig(image *disk.Image) ([]plan.Source, error) {
	baked, err := fs.ReadFile(image.Root, layout.BakedConfig[1:])
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return []plan.Source{{Name: layout.BakedConfig, Data: baked}}, err
}

// ReadConfig reads a config file, if one is named, and translates it as a node that runs the image would.
func ReadConfig(image *disk.Image, file string) (data []byte, _ *plan.Plan, _ error) {
	sources, err := BakedConfig(image)
	if err == nil && file != "" {
		data, err = yamldoc.ReadFile(file)
		sources = append(sources, config.Identify(plan.Source{Name: file, Data: data})...)
	}
	if err != nil {
		return nil, nil, err
	}
	return data, config.Translate(sources, image.Manifest), nil
}
