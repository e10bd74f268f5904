package oci

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"kiln/image/input/registry"
	"kiln/image/root/tree"
)

// Limits on an image's description.
const (
	maxJSON       = 8 << 20
	maxIndexDepth = 4
)

// root is a named manifest or index, and the means to get what it refers to.
type root struct {
	ref    registry.Reference
	digest v1.Hash
	// manifest gets a manifest or an index, and blob a config or a layer.
	manifest, blob getter
	// remote marks a root whose blobs may have to be downloaded.
	remote bool
}

// getter returns the content that has a digest.
type getter func(v1.Hash) (tree.Content, error)

// document has the fields of both a manifest and an index.
type document struct {
	SchemaVersion int             `json:"schemaVersion"`
	MediaType     types.MediaType `json:"mediaType,omitempty"`
	Manifests     []v1.Descriptor `json:"manifests,omitempty"`
	Config        *v1.Descriptor  `json:"config,omitempty"`
	Layers        []v1.Descriptor `json:"layers,omitempty"`
}

// selection is one platform's image.
type selection struct {
	// path leads from the root, through any indexes, to the manifest.
	path   []v1.Descriptor
	config v1.Descriptor
	layers []v1.Descriptor
}

// selectPlatform finds the image for linux on arch.
func (r root) selectPlatform(arch string) (selection, error) {
	var found selection
	for digest := r.digest; len(found.path) <= maxIndexDepth; {
		doc, descriptor, err := r.document(digest)
		if err != nil {
			return found, err
		}
		found.path = append(found.path, descriptor)
		if doc.Config != nil {
			found.config, found.layers = *doc.Config, doc.Layers
			return found, r.checkPlatform(found.config.Digest, arch)
		}
		if digest, err = choose(doc.Manifests, arch); err != nil {
			return found, err
		}
	}
	return found, fmt.Errorf("its indexes are nested more than %d deep", maxIndexDepth)
}

func (r root) document(digest v1.Hash) (document, v1.Descriptor, error) {
	var doc document
	content, err := r.manifest(digest)
	if err == nil {
		err = readJSON(content, &doc)
	}
	switch {
	case err != nil:
		return doc, v1.Descriptor{}, err
	case doc.SchemaVersion != 2:
		return doc, v1.Descriptor{}, fmt.Errorf("its manifest has schema version %d, "+
			"and containerd runs only version 2; rebuild the image", doc.SchemaVersion)
	case doc.MediaType == "" && doc.Config != nil:
		doc.MediaType = types.OCIManifestSchema1
	case doc.MediaType == "":
		doc.MediaType = types.OCIImageIndex
	}
	return doc, v1.Descriptor{MediaType: doc.MediaType, Digest: digest, Size: content.Size}, nil
}

// choose picks the entry that containerd would: the platform's baseline, else one that names no platform.
func choose(entries []v1.Descriptor, arch string) (v1.Hash, error) {
	var others []string
	for _, entry := range entries {
		switch p := entry.Platform; {
		case p == nil || p.OS == "unknown":
		case p.OS == "linux" && p.Architecture == arch && slices.Contains([]string{"", "v1", "v8"}, p.Variant):
			return entry.Digest, nil
		default:
			others = append(others, p.String())
		}
	}
	if i := slices.IndexFunc(entries, func(e v1.Descriptor) bool { return e.Platform == nil }); i >= 0 {
		return entries[i].Digest, nil
	}
	return v1.Hash{}, noBuild(arch, others...)
}

func (r root) checkPlatform(config v1.Hash, arch string) error {
	content, err := r.blob(config)
	if err != nil {
		return err
	}
	var platform v1.Platform
	if err := readJSON(content, &platform); err != nil {
		return err
	}
	if platform.OS != "linux" || platform.Architecture != arch {
		return noBuild(arch, platform.String())
	}
	return nil
}

func noBuild(arch string, others ...string) error {
	if list := strings.Join(slices.Compact(others), ", "); list != "" {
		return fmt.Errorf("it has no build for linux/%s, only for %s; choose another image or board", arch, list)
	}
	return fmt.Errorf("it is not a container image for linux/%s", arch)
}

func readJSON(content tree.Content, into any) error {
	if content.Size > maxJSON {
		return fmt.Errorf("part of its description is larger than the limit of %s", humanize.IBytes(maxJSON))
	}
	data, err := content.ReadAll()
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("its description is damaged: %w", err)
	}
	return nil
}

// copyContent writes content to w and returns its digest.
func copyContent(w io.Writer, content tree.Content) (v1.Hash, error) {
	sum := sha256.New()
	err := content.CopyTo(io.MultiWriter(w, sum))
	return digestOf(sum), err
}

func digestOf(sum hash.Hash) v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sum.Sum(nil))}
}

// compose writes the manifest for a config and its layers.
func compose(ref registry.Reference, config tree.Content, layers []tree.Content) (root, error) {
	blobs := map[v1.Hash]tree.Content{}
	var faults []error
	add := func(kind types.MediaType, content tree.Content) v1.Descriptor {
		digest, err := copyContent(io.Discard, content)
		blobs[digest], faults = content, append(faults, err)
		return v1.Descriptor{MediaType: kind, Digest: digest, Size: content.Size}
	}
	doc := document{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: new(add(types.OCIConfigJSON, config))}
	for _, layer := range layers {
		kind, err := layerType(layer)
		if err != nil {
			return root{}, err
		}
		doc.Layers = append(doc.Layers, add(kind, layer))
	}
	data, err := json.Marshal(doc)
	top := add(doc.MediaType, tree.Bytes(data))
	get := func(digest v1.Hash) (tree.Content, error) { return blobs[digest], nil }
	return root{ref: ref, digest: top.Digest, manifest: get, blob: get}, cmp.Or(append(faults, err)...)
}
