package seed

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"

	"kiln/internal/fleet"
	"kiln/internal/kube"
)

const (
	systemNamespace = "kube-system"
	addonsPath      = "/apis/k3s.cattle.io/v1/namespaces/kube-system/addons"
	configMapsPath  = "/api/v1/namespaces/kube-system/configmaps"
	eventsPath      = "/api/v1/namespaces/kube-system/events"
	addonEventsPath = eventsPath + "?fieldSelector=involvedObject.kind%3DAddon"
)

// Besides what each server holds, the ledger says which once addons are seeded, and gives the
// checksums of users' files that are named like omitted components.
const (
	ledgerFormat = 1
	oncePrefix   = "once."
	handPrefix   = "hand."
)

// repairPrefix, before the checksum in an Addon, makes k3s apply the same file again.
const repairPrefix = "repair:"

// addon is k3s's record of one manifest. The checksum is that of the last file that it applied in full.
type addon struct {
	metadata `json:"metadata"`
	Spec     struct {
		Source   string `json:"source"`
		Checksum string `json:"checksum"`
	} `json:"spec"`
}

type metadata struct {
	kube.Meta
	Created time.Time   `json:"creationTimestamp"`
	Writes  []lastWrite `json:"managedFields"`
}

type lastWrite struct {
	Time time.Time `json:"time"`
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

type configMap struct {
	kube.Meta `json:"metadata"`
	Data      map[string]string `json:"data"`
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
	ledger   map[string]string
	charts   []helmChart
}

func (w *watcher) readCluster(ctx context.Context) (cluster, error) {
	var addons kube.List[addon]
	if err := w.client.Get(ctx, addonsPath, &addons); err != nil {
		return cluster{}, err
	}
	var events kube.List[event]
	if err := w.client.Get(ctx, addonEventsPath, &events); err != nil {
		return cluster{}, err
	}
	var ledger configMap
	if err := w.client.Get(ctx, configMapsPath+"/"+fleet.AddonLedger, &ledger); err != nil && !kube.IsNotFound(err) {
		return cluster{}, err
	}
	var charts kube.List[helmChart]
	if err := w.client.Get(ctx, helmChartsPath, &charts); err != nil && !kube.IsNotFound(err) {
		return cluster{}, err
	}
	seen := cluster{addons: map[string]addon{}, ledger: ledger.Data, charts: charts.Items}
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

// enter sets one key of the ledger.
func (w *watcher) enter(ctx context.Context, key, value string) error {
	if w.seen.ledger[key] == value {
		return nil
	}
	entry := configMap{kube.Meta{Name: fleet.AddonLedger}, map[string]string{key: value}}
	err := w.client.Patch(ctx, configMapsPath+"/"+fleet.AddonLedger, kube.MergePatch, entry, nil)
	if kube.IsNotFound(err) {
		return w.client.Create(ctx, configMapsPath, entry)
	}
	return err
}

// announce tells the other servers what this one holds.
func (w *watcher) announce(ctx context.Context) error {
	entry := fleet.Holdings{
		Format: ledgerFormat, Version: w.Manifest.Version, Files: w.holdings, Agentless: w.isOn("disable-agent"),
	}
	if w.Hold {
		entry.Version = "0.0.0-0" // its files are an earlier image's, so it gives way to all
	}
	text, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	errs := []error{w.enter(ctx, fleet.ServerPrefix+w.NodeName, string(text))}
	for name, holding := range w.holdings {
		sum := w.seen.addons[name].Spec.Checksum
		if holding == fleet.ByHand && sum == w.checksumOf(rival(name, w.found.unmarked)) {
			errs = append(errs, w.enter(ctx, handPrefix+name, sum))
		}
	}
	return errors.Join(errs...)
}

// opponent returns a server that wants an addon otherwise than this one and has no older image,
// or "" if there is none. Only then may this server impose its own, so no two ever fight.
func (w *watcher) opponent(ctx context.Context, name string) (string, error) {
	found := ""
	for key, text := range w.seen.ledger {
		peerName, isServer := strings.CutPrefix(key, fleet.ServerPrefix)
		if !isServer || peerName == w.NodeName {
			continue
		}
		var peer fleet.Holdings
		understood := json.Unmarshal([]byte(text), &peer) == nil && peer.Format == ledgerFormat
		if understood && (peer.Files[name] == w.holdings[name] || isOlder(peer.Version, w.Manifest.Version)) {
			continue
		}
		if _, err := w.client.Node(ctx, peerName); err == nil || peer.Agentless {
			found = max(found, peerName)
		} else if !kube.IsNotFound(err) {
			return "", err
		}
	}
	return found, nil
}

func isOlder(a, b string) bool {
	first, errA := semver.NewVersion(a)
	second, errB := semver.NewVersion(b)
	return errA == nil && errB == nil && first.LessThan(second)
}

// emit records a warning event about an Addon.
func (w *watcher) emit(ctx context.Context, a addon, reason, message string) error {
	now := time.Now().UTC().Truncate(time.Second)
	e := event{Meta: kube.Meta{GenerateName: a.Name + "-"}, Type: "Warning", Reason: reason, Message: printable(message), Count: 1, First: now, Last: now}
	e.Object.APIVersion, e.Object.Kind = "k3s.cattle.io/v1", "Addon"
	e.Object.Namespace, e.Object.Name, e.Object.UID = systemNamespace, a.Name, a.UID
	e.Source.Component, e.Source.Host = "kiln", w.NodeName
	return w.client.Create(ctx, eventsPath, e)
}
