// Package check reports what k3s would exit on or overlook.
package check

import (
	"kiln/internal/diag"
	"kiln/k3s"
)

// Registries reads a registries.yaml as k3s does.
func Registries(f k3s.File) diag.List { return k3s.CheckRegistries(f) }

// IsEndpoint reports whether k3s takes text for the address of a mirror.
func IsEndpoint(text string) bool { return k3s.IsEndpoint(text) }
