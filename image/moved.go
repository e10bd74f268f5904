package image

import (
	"crypto/ed25519"

	"kiln/image/spec"
)

// These serve the rollout until it has left this package.

func optionalSpec(file string, _ bool) (*spec.Spec, error) { return spec.LoadOptional(file) }

func loadKey(file string, s *spec.Spec) (ed25519.PrivateKey, error) { return s.Signing.Key(file) }
