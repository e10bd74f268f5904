// Package oci gets container images from registries, from files and from trees of files, and packs
// each as an archive that k3s imports.
package oci

import (
	"time"

	"kiln/image/input/cache"
	"kiln/image/root/tree"
	"kiln/image/spec/lock"
	"kiln/internal/manifest"
	"kiln/internal/progress"
)

// Store gets images into a cache. It is safe for concurrent use.
type Store struct {
	Cache *cache.Cache
	Lock  *lock.Lock
	// Mirrors maps a registry's host to the URL to use instead, which may end in a path.
	Mirrors  map[string]string
	Progress *progress.Reporter
	// Pause is the first wait between tries. Zero is the default.
	Pause time.Duration
}

// Image is one image as an archive.
type Image struct {
	manifest.Image
	Content tree.Content
}
