package update

import (
	"encoding/json"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Registries have lists of media types, so an update has those of a container image. GitLab checks
// the config's. Quay up to 3.11 checks the layers' too, and the config's fields.
const (
	descriptionType = types.OCIConfigJSON
	plainType       = types.OCIUncompressedLayer
	packType        = types.OCILayerZStd
	// signatureType is how nodes of the first release find the signature.
	signatureType types.MediaType = "application/vnd.kiln.signature.v1.ed25519"
)

const (
	// boardAnnotation tells an index's manifests apart.
	boardAnnotation = "kiln.board"
	// signatureAnnotation marks the signature among the layers.
	signatureAnnotation = "kiln.signature"
)

// encode returns the text that is signed. It has the fields of an image's config too.
func (d Description) encode(signed bool) ([]byte, error) {
	type step struct {
		CreatedBy string `json:"created_by"`
	}
	// Quay wants a step for each layer. With no digests in RootFS, no runtime takes this for an image.
	history := []step{{"table"}, {"pack"}}
	if signed {
		history = append(history, step{"signature"})
	}
	return json.Marshal(struct {
		Description
		Architecture string    `json:"architecture"`
		OS           string    `json:"os"`
		RootFS       v1.RootFS `json:"rootfs"`
		History      []step    `json:"history"`
	}{d, d.Arch, "linux", v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{}}, history})
}

func (u *Update) descriptors() []v1.Descriptor {
	all := []v1.Descriptor{blobOf(u.text).as(descriptionType), u.Table.as(plainType), u.Pack.as(packType)}
	if !u.IsSigned() {
		return all
	}
	signature := blobOf(u.signature).as(signatureType)
	if u.Standard {
		signature.MediaType = plainType
	}
	signature.Annotations = map[string]string{signatureAnnotation: "ed25519"}
	return append(all, signature)
}

// Blobs returns the blobs that the update's manifest names.
func (u *Update) Blobs() (blobs []Blob) {
	for _, d := range u.descriptors() {
		blobs = append(blobs, Blob{d.Digest, d.Size})
	}
	return blobs
}

// Manifest returns the update's OCI manifest, which is not signed.
func (u *Update) Manifest() (Blob, []byte) {
	all := u.descriptors()
	m := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: all[0], Layers: all[1:]}
	text, _ := json.Marshal(m) // it fails only for other types
	return blobOf(text), text
}

// Index returns the OCI index that lists updates, one for each board.
func Index(updates ...*Update) ([]byte, error) {
	index := v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex}
	for _, u := range updates {
		manifest, _ := u.Manifest()
		entry := manifest.as(types.OCIManifestSchema1)
		entry.Annotations = map[string]string{boardAnnotation: u.Board}
		entry.Platform = &v1.Platform{OS: "linux", Architecture: u.Arch} // Quay up to 3.10 wants one
		index.Manifests = append(index.Manifests, entry)
	}
	return json.Marshal(index)
}

func (b Blob) as(kind types.MediaType) v1.Descriptor {
	return v1.Descriptor{MediaType: kind, Digest: b.Digest, Size: b.Size}
}
