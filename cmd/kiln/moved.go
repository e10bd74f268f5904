package main

import (
	"kiln/image"
	"kiln/k3s"
	"kiln/overlay"
	"kiln/overlay/config/plan"
)

// translateFor serves kiln explain until that calls image.Translate.
func translateFor(spec string, sources []overlay.Source, onDisk ...k3s.File) (*overlay.Translation, error) {
	var files []plan.Source
	for _, s := range sources {
		files = append(files, plan.Source{Name: s.Name, Data: s.Data})
	}
	p, err := image.Translate(spec, files, onDisk...)
	if err != nil {
		return nil, err
	}
	return &overlay.Translation{Diagnostics: p.Diagnostics, K3s: p.K3s.Config}, nil
}
