// Package fleet defines what nodes and `kiln rollout` tell each other through Node objects.
package fleet

import (
	"crypto/ed25519"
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
	// Phase says what an upgrade is doing. Nodes of the first release give none.
	Phase string `json:"phase,omitempty"`
	// BootID is what a permit is for. Nodes of the first release give none, and need no permit.
	BootID string `json:"bootID,omitempty"`
	// Answer is the outcome of the last request that has one.
	Answer *Outcome `json:"answer,omitempty"`
}

// Phases that both a node and a rollout name.
const (
	Fetching  = "fetching"
	Rebooting = "rebooting"
	OnTrial   = "on trial"
)

// IsFirstRelease reports whether the node runs an image of kiln's first release.
func (s Status) IsFirstRelease() bool { return s.BootID == "" }

// Request asks a node to upgrade. The node checks the update as it would any other.
type Request struct {
	Format int `json:"format"`
	// ID is new for each try.
	ID string `json:"id"`
	// Reference holds a digest.
	Reference string `json:"reference"`
	// AllowOlder is for nodes of the first release. Later ones go by Permit.
	AllowOlder bool `json:"allowOlder,omitempty"`
	// Permit lets a node take an image that is not a later one, which anybody who may edit its Node
	// object could otherwise ask for. It is a signature that holds for one node until its next boot.
	Permit []byte `json:"permit,omitempty"`
}

func (r Request) permitText(node, bootID string) []byte {
	return []byte(strings.Join([]string{"kiln permit 1", node, bootID, r.Reference}, "\n"))
}

// Sign gives the request a permit.
func (r *Request) Sign(key ed25519.PrivateKey, node, bootID string) {
	r.Permit = ed25519.Sign(key, r.permitText(node, bootID))
}

// IsPermitted reports whether the request has a permit for a node.
func (r Request) IsPermitted(node string, s Status) bool {
	return update.SignedBy(s.PublicKeys, r.permitText(node, s.BootID), r.Permit)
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
	known := json.Unmarshal(text, &head) == nil && head.Format >= 1 && head.Format <= Format
	if !known || json.Unmarshal(text, value) != nil {
		return nil
	}
	return value
}

// Labels returns the labels of a node that runs an image.
func Labels(image update.Summary) map[string]string {
	version := strings.ReplaceAll(image.Version, "+", "_")
	version = strings.TrimRight(version[:min(len(version), 63)], "-_.")
	return map[string]string{imageLabel: image.Name, versionLabel: version}
}
