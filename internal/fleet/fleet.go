// Package fleet defines what nodes and `kiln rollout` tell each other through Node objects.
package fleet

import (
	"encoding/json"
	"strings"
	"time"

	"kiln/internal/update"
)

// Format is the version of the annotations' JSON.
const Format = 1

// The node writes the labels and its Status. A rollout writes the Request.
const (
	imageLabel        = "kiln/image"
	versionLabel      = "kiln/version"
	StatusAnnotation  = "kiln/status"
	RequestAnnotation = "kiln/request"
)

// Status is what a node says of itself.
type Status struct {
	Format int `json:"format"`
	update.Node
	// PublicKeys may sign the node's next update.
	PublicKeys []string `json:"publicKeys"`
	// Trial means that the running image is not the default yet.
	Trial bool `json:"trial"`
	// Answer is the outcome of the last request that has one.
	Answer *Outcome `json:"answer,omitempty"`
}

// Request asks a node to upgrade. The node checks the update as it would any other.
type Request struct {
	Format int `json:"format"`
	// ID is new for each try.
	ID string `json:"id"`
	// Reference holds a digest.
	Reference  string `json:"reference"`
	AllowOlder bool   `json:"allowOlder,omitempty"`
}

// Result is how an upgrade ended.
type Result string

// The results.
const (
	Good     Result = "good"
	FellBack Result = "fell back"
	// Failed means that the new image was never booted.
	Failed Result = "failed"
)

// Outcome is the end of an upgrade or a rollback.
type Outcome struct {
	// Request is the ID of a rollout's request, or empty.
	Request string    `json:"request,omitempty"`
	Image   string    `json:"image"`
	Result  Result    `json:"result"`
	Reason  string    `json:"reason,omitempty"`
	At      time.Time `json:"at"`
}

// Read returns what an annotation holds, or nil if it is absent, damaged or of a later format.
func Read[T any](annotations map[string]string, key string) *T {
	var head struct {
		Format int `json:"format"`
	}
	text, value := []byte(annotations[key]), new(T)
	if json.Unmarshal(text, &head) != nil || head.Format < 1 || head.Format > Format || json.Unmarshal(text, value) != nil {
		return nil
	}
	return value
}

// Labels returns the labels of a node that runs an image.
func Labels(image update.Summary) map[string]string {
	version := strings.ReplaceAll(image.Version, "+", "_")
	return map[string]string{imageLabel: image.Name, versionLabel: strings.TrimRight(version[:min(len(version), 63)], "-_.")}
}
