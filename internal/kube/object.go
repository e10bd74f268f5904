package kube

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Meta is an object's metadata.
type Meta struct {
	Name            string            `json:"name,omitempty"`
	GenerateName    string            `json:"generateName,omitempty"`
	Namespace       string            `json:"namespace,omitempty"`
	UID             string            `json:"uid,omitempty"`
	ResourceVersion string            `json:"resourceVersion,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
	Created         time.Time         `json:"creationTimestamp,omitzero"`
}

// List is a collection of objects.
type List[T any] struct {
	Items []T `json:"items"`
}

// Condition is one aspect of an object's state.
type Condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Message string `json:"message"`
	// Heartbeat is when a Node's condition was last confirmed.
	Heartbeat time.Time `json:"lastHeartbeatTime,omitzero"`
}

// IsReady reports whether this is the Ready condition, and true.
func (c Condition) IsReady() bool { return c.Type == "Ready" && c.Status == "True" }

// Task is a Job or a Pod.
type Task struct {
	Kind   string `json:"kind"`
	Meta   `json:"metadata"`
	Status struct {
		Phase      string      `json:"phase"`
		Conditions []Condition `json:"conditions"`
	} `json:"status"`
}

// Succeeded reports whether the task has ended well.
func (t Task) Succeeded() bool { return t.has("Complete") || t.Status.Phase == "Succeeded" }

// Failed reports whether the task has ended badly.
func (t Task) Failed() bool { return t.has("Failed") || t.Status.Phase == "Failed" }

func (t Task) has(condition string) bool {
	return slices.ContainsFunc(t.Status.Conditions, func(c Condition) bool {
		return c.Type == condition && c.Status == "True"
	})
}

// Resource is where the API server keeps a kind.
type Resource struct {
	Name       string `json:"name"`
	Kind       string `json:"kind"`
	Namespaced bool   `json:"namespaced"`
	base       string
}

// Collection returns the path of the resource's objects in all namespaces.
func (r Resource) Collection() string { return r.base + "/" + r.Name }

// Path returns the path of one object.
func (r Resource) Path(namespace, name string) string {
	if !r.Namespaced {
		return r.Collection() + "/" + url.PathEscape(name)
	}
	return r.base + "/namespaces/" + cmp.Or(namespace, "default") + "/" + r.Name + "/" + url.PathEscape(name)
}

// Resource finds a kind's resource. It fails with 404 for a kind that is gone.
func (c *Client) Resource(ctx context.Context, apiVersion, kind string) (Resource, error) {
	base := "/apis/" + apiVersion
	if !strings.Contains(apiVersion, "/") {
		base = "/api/" + apiVersion
	}
	var list struct {
		Resources []Resource `json:"resources"`
	}
	if err := c.Get(ctx, base, &list); err != nil {
		return Resource{}, err
	}
	for _, r := range list.Resources {
		if r.Kind == kind && !strings.Contains(r.Name, "/") {
			r.base = base
			return r, nil
		}
	}
	return Resource{}, &StatusError{Code: http.StatusNotFound, Message: "there is no kind " + kind}
}
