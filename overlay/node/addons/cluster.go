package addons

import (
	"context"
	"slices"
	"strings"
	"time"

	"kiln/internal/kube"
	"kiln/k3s"
	"kiln/overlay/node/addons/release"
)

const (
	systemNamespace = "kube-system"
	configMapsPath  = "/api/v1/namespaces/kube-system/configmaps"
	eventsPath      = "/api/v1/namespaces/kube-system/events"
	addonEventsPath = eventsPath + "?fieldSelector=involvedObject.kind%3DAddon"
)

// repairPrefix, before the checksum in an Addon, makes k3s apply the same file again.
const repairPrefix = "repair:"

// addon is k3s's record of one manifest. The checksum is that of the last file that it applied in full.
type addon struct {
	addonMeta `json:"metadata"`
	Spec      struct {
		Source   string `json:"source"`
		Checksum string `json:"checksum"`
	} `json:"spec"`
}

type addonMeta struct {
	kube.Meta
	Writes []lastWrite `json:"managedFields"`
}

type lastWrite struct {
	Time time.Time `json:"time"`
}

type event struct {
	kube.Meta `json:"metadata"`
	Object    struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Namespace  string `json:"namespace"`
		Name       string `json:"name"`
		UID        string `json:"uid"`
	} `json:"involvedObject"`
	Source struct {
		Component string `json:"component"`
		Host      string `json:"host"`
	} `json:"source"`
	Type    string    `json:"type"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	Count   int       `json:"count"`
	First   time.Time `json:"firstTimestamp"`
	Last    time.Time `json:"lastTimestamp"`
}

// cluster is what the API server held at the start of a pass.
type cluster struct {
	addons map[string]addon
	// failures holds the last error of each Addon that has not been applied since.
	failures map[string]string
	// shared is the data of the ConfigMap that the servers share.
	shared map[string]string
	charts []release.Chart
}

func (w *watcher) readCluster(ctx context.Context) (cluster, error) {
	var addons kube.List[addon]
	if err := w.client.Get(ctx, k3s.AddonsPath, &addons); err != nil {
		return cluster{}, err
	}
	var events kube.List[event]
	if err := w.client.Get(ctx, addonEventsPath, &events); err != nil {
		return cluster{}, err
	}
	var shared configMap
	if err := w.client.Get(ctx, sharedPath, &shared); err != nil && !kube.IsNotFound(err) {
		return cluster{}, err
	}
	charts, err := release.Charts(ctx, w.client)
	if err != nil {
		return cluster{}, err
	}
	seen := cluster{addons: map[string]addon{}, shared: shared.Data, charts: charts}
	for _, a := range addons.Items {
		seen.addons[a.Name] = a
	}
	seen.failures = lastFailures(events.Items, seen.addons, time.Now())
	return seen, nil
}

// failureLife is how long a failure counts. k3s reports one that lasts at least every five minutes.
const failureLife = 11 * time.Minute

// lastFailures cannot rely on an event for a success, since k3s drops most of an Addon's events once
// it has sent many. So a failure also ends when the Addon changes, or when it is not repeated.
func lastFailures(events []event, addons map[string]addon, now time.Time) map[string]string {
	last := map[string]event{}
	for _, e := range events {
		isOutcome := e.Reason == "AppliedManifest" || strings.HasSuffix(e.Reason, "ManifestFailed")
		if isOutcome && !e.Last.Before(last[e.Object.Name].Last) {
			last[e.Object.Name] = e
		}
	}
	failures := map[string]string{}
	for name, e := range last {
		changedSince := slices.ContainsFunc(addons[name].Writes, func(w lastWrite) bool { return w.Time.After(e.Last) })
		if e.Reason != "AppliedManifest" && !changedSince && now.Sub(e.Last) < failureLife {
			_, cause, found := strings.Cut(e.Message, `" failed: `)
			if !found {
				cause = e.Message
			}
			failures[name] = cause
		}
	}
	return failures
}

// emit records a warning event about an Addon.
func (w *watcher) emit(ctx context.Context, a addon, reason, message string) error {
	now := time.Now().UTC().Truncate(time.Second)
	e := event{Type: "Warning", Reason: reason, Message: printable(message), Count: 1, First: now, Last: now}
	e.GenerateName = a.Name + "-"
	e.Object.APIVersion, e.Object.Kind = k3s.AddonAPIVersion, "Addon"
	e.Object.Namespace, e.Object.Name, e.Object.UID = systemNamespace, a.Name, a.UID
	e.Source.Component, e.Source.Host = "kiln", w.nodeName
	return w.client.Create(ctx, eventsPath, e)
}
