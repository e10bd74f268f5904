package addons

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"

	"kiln/internal/fleet"
	"kiln/internal/kube"
	"kiln/internal/manifest"
	"kiln/internal/store"
	"kiln/overlay/node/addons/status"
)

const sharedPath = configMapsPath + "/" + fleet.AddonsConfigMap

// Besides what each server holds, the ConfigMap that they share says which once addons are done, and gives the
// checksums of users' files that are named like omitted components.
const (
	holdingsFormat = 1
	oncePrefix     = "once."
	handPrefix     = "hand."
)

type configMap struct {
	kube.Meta `json:"metadata"`
	Data      map[string]string `json:"data"`
}

// setShared sets one key of the shared ConfigMap.
func (w *watcher) setShared(ctx context.Context, key, value string) error {
	if w.seen.shared[key] == value {
		return nil
	}
	entry := configMap{kube.Meta{Name: fleet.AddonsConfigMap}, map[string]string{key: value}}
	err := w.client.Patch(ctx, sharedPath, kube.MergePatch, entry, nil)
	if kube.IsNotFound(err) {
		return w.client.Create(ctx, configMapsPath, entry)
	}
	return err
}

// announce tells the other servers what this one holds.
func (w *watcher) announce(ctx context.Context) error {
	entry := fleet.Holdings{
		Format: holdingsFormat, Version: w.Image.Version, Files: w.holdings, Agentless: !w.K3s.RunsKubelet(),
	}
	if w.Hold {
		entry.Version = "0.0.0-0" // its files are an earlier image's, so it gives way to all
	}
	text, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	errs := []error{w.setShared(ctx, fleet.ServerPrefix+w.nodeName, string(text))}
	for name, holding := range w.holdings {
		sum := w.seen.addons[name].Spec.Checksum
		if holding == fleet.ByHand && sum == w.ChecksumOf(w.found.UserFile(name)) {
			errs = append(errs, w.setShared(ctx, handPrefix+name, sum))
		}
	}
	return errors.Join(errs...)
}

// disagreeingPeer returns a server that wants an addon otherwise than this one and has no older image,
// or "" if there is none. Only then may this server impose its own, so no two ever fight.
func (w *watcher) disagreeingPeer(ctx context.Context, name string) (string, error) {
	found := ""
	for key, text := range w.seen.shared {
		peerName, isServer := strings.CutPrefix(key, fleet.ServerPrefix)
		if !isServer || peerName == w.nodeName {
			continue
		}
		var peer fleet.Holdings
		understood := json.Unmarshal([]byte(text), &peer) == nil && peer.Format == holdingsFormat
		if understood && (peer.Files[name] == w.holdings[name] || isOlder(peer.Version, w.Image.Version)) {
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

// readHoldings reads files afresh, since an official binary writes its own after it has started.
func (w *watcher) readHoldings() map[string]string {
	holdings := map[string]string{}
	for _, f := range w.files {
		switch {
		case f.Inactive == status.Omitted && w.found.UserFile(f.Name()) != "":
			holdings[f.Name()] = fleet.ByHand
		case f.IsGone():
		case f.Inactive != "":
			holdings[f.Name()] = string(f.Inactive)
		case f.Sequence != "" && !w.Hold:
			// It may not have had its turn. If it cannot be read, reveal says so.
			content, _ := w.Content(f)
			holdings[f.Name()] = store.Checksum(content)
		case f.Mode == manifest.ModeOnce:
			holdings[f.Name()] = f.Mode
		default:
			holdings[f.Name()] = w.ChecksumOf(f.Path)
		}
	}
	return holdings
}

// difference says since when an Addon has had a checksum that is not this server's.
type difference struct {
	resourceVersion string
	since           time.Time
}

// settled reports whether an Addon has stayed as it is for settleTime, or needs no such wait
// because nothing has been applied under its name.
func (w *watcher) settled(name string) bool {
	a, exists := w.seen.addons[name]
	if !exists {
		return true
	}
	if w.differences[name].resourceVersion != a.ResourceVersion {
		w.differences[name] = difference{a.ResourceVersion, time.Now()}
	}
	if time.Since(w.differences[name].since) < settleTime {
		w.again = true
		return false
	}
	return true
}
