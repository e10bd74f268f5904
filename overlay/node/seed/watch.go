package seed

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"kiln/internal/fleet"
	"kiln/internal/kube"
	"kiln/internal/manifest"
)

const (
	// gap parts two passes, so that a burst of changes costs one.
	gap = time.Second
	// retryPeriod follows an error, waitPeriod a pass that found something amiss, and restPeriod any other.
	retryPeriod = 5 * time.Second
	waitPeriod  = time.Minute
	restPeriod  = 5 * time.Minute
	// settleTime is how long the cluster must differ before a server imposes its file. A server
	// that has just started needs that time to enter its new image in the ledger.
	settleTime = 30 * time.Second
)

// Watch looks after the addons of a running server, as Prepare seeded them, until ctx ends. It calls
// report whenever their states change. The client needs the admin's credentials; if they are refused,
// as expired ones are, Watch returns so that the caller can open a new client.
func Watch(ctx context.Context, c Config, client *kube.Client, report func([]Status)) error {
	seeded, err := c.loadRecord()
	if err != nil {
		return fmt.Errorf("cannot read the record of seeded addons: %w", err)
	}
	if c.isOn("disable-apiserver") {
		return nil // such a server runs no deploy controller
	}
	w := &watcher{
		Config: c, client: client, files: seeded.Files, wake: make(chan struct{}, 1),
		guards: map[string]*guard{}, differences: map[string]difference{}, failedTasks: map[string]bool{},
	}
	defer w.followers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ledgerPath := configMapsPath + "?fieldSelector=metadata.name%3D" + fleet.AddonLedger
	for _, path := range []string{addonsPath, addonEventsPath, ledgerPath, helmJobsPath} {
		w.follow(ctx, path, func(kube.Change) { w.signal() }, func() {})
	}
	var last []Status
	for {
		blind := w.look(ctx)
		if kube.HasCode(blind, http.StatusUnauthorized) {
			return blind
		}
		statuses := w.pass(ctx, blind)
		if ctx.Err() != nil {
			return nil
		}
		if !slices.Equal(statuses, last) {
			last = statuses
			report(slices.Clone(statuses))
		}
		pause := restPeriod
		if w.again {
			pause = retryPeriod
		} else if slices.ContainsFunc(statuses, Status.isAmiss) {
			pause = waitPeriod
		}
		sleep(ctx, pause, w.wake)
		sleep(ctx, gap, nil)
	}
}

// watcher is one run of Watch. Only wake and the guards' digests are shared with its followers.
type watcher struct {
	Config
	client      *kube.Client
	files       []file
	wake        chan struct{}
	followers   sync.WaitGroup
	guards      map[string]*guard
	differences map[string]difference
	failedTasks map[string]bool

	// Of the current pass.
	seen     cluster
	found    folder
	holdings map[string]string
	again    bool
	// waiting is set if some addon's own file waits for a hook.
	waiting bool
}

// difference says since when an Addon has had a checksum that is not this server's.
type difference struct {
	resourceVersion string
	since           time.Time
}

func (w *watcher) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
}

// follow keeps a watch open, and calls lost whenever it has ended. Its errors are not reported:
// each pass reads what it needs anyway, and reports its own.
func (w *watcher) follow(ctx context.Context, path string, changed func(kube.Change), lost func()) {
	w.followers.Go(func() {
		for ctx.Err() == nil {
			_ = w.client.Watch(ctx, path, changed)
			lost()
			sleep(ctx, retryPeriod, nil)
		}
	})
}

// look reads the cluster and this server's files, and tells the other servers of those.
func (w *watcher) look(ctx context.Context) (err error) {
	if w.seen, err = w.readCluster(ctx); err != nil {
		return err
	}
	if w.found, err = w.scanFolder(); err != nil {
		return err
	}
	w.holdings = w.readHoldings()
	return w.announce(ctx)
}

// pass compares the cluster with this server's files, and does what that calls for. If look has
// failed, with blind, it only reports that.
func (w *watcher) pass(ctx context.Context, blind error) []Status {
	w.again, w.waiting = false, false
	var statuses statusList
	for _, f := range w.files {
		state, note, err := Pending, "", blind
		switch {
		case f.Hook != nil:
			continue
		case f.Inactive == Clash:
			state, note = Clash, "rename "+w.manifestPath(f.Rival)
		case f.Inactive != "":
			state = f.Inactive
		case blind == nil && f.Sequence != "":
			state, note, err = w.advance(ctx, f)
		case blind == nil && f.Mode == manifest.ModeOnce:
			state, note, err = w.seedOnce(ctx, f)
		case blind == nil:
			state, note, err = w.keepInStep(ctx, f)
		}
		if err != nil {
			w.again = true
			if f.Inactive == "" {
				note = err.Error()
			}
		}
		statuses.add(f, state, note)
	}
	if blind == nil && !w.Hold {
		w.sweep(ctx, &statuses)
	}
	slices.SortFunc(statuses, func(a, b Status) int { return strings.Compare(a.Name, b.Name) })
	return statuses
}

// readHoldings reads files afresh, since an official binary writes its own after it has started.
func (w *watcher) readHoldings() map[string]string {
	holdings := map[string]string{}
	for _, f := range w.files {
		switch {
		case f.Inactive == omitted && rival(f.name(), w.found.unmarked) != "":
			holdings[f.name()] = fleet.ByHand
		case f.isGone():
		case f.Inactive != "":
			holdings[f.name()] = string(f.Inactive)
		case f.Sequence != "" && !w.Hold:
			// It may not have had its turn. If it cannot be read, reveal says so.
			content, _ := w.content(f)
			holdings[f.name()] = checksum(content)
		case f.Mode == manifest.ModeOnce:
			holdings[f.name()] = f.Mode
		default:
			holdings[f.name()] = w.checksumOf(f.Path)
		}
	}
	return holdings
}

func (w *watcher) checksumOf(rel string) string {
	data, err := os.ReadFile(w.manifestPath(rel))
	if err != nil {
		return missing
	}
	return checksum(data)
}

const heldNote = "waits for the end of the upgrade"

// missing stands for the checksum of a file that cannot be read.
const missing = "missing"

// unapplied returns the state of a file that k3s has yet to apply.
func (w *watcher) unapplied(name string, otherwise State) (State, string) {
	if failure := w.seen.failures[name]; failure != "" {
		return Failed, failure
	}
	return otherwise, ""
}

func (w *watcher) keepInStep(ctx context.Context, f file) (State, string, error) {
	a, sum := w.seen.addons[f.name()], w.holdings[f.name()]
	state, note := w.unapplied(f.name(), Pending)
	switch {
	case sum == missing:
		return Pending, "its file is missing, and comes back when k3s starts", nil
	case a.Spec.Checksum == repairPrefix+sum:
		state, note = w.unapplied(f.name(), Repairing)
		return state, note, touch(w.manifestPath(f.Path))
	case a.Spec.Checksum == sum:
		var err error
		if state, note = w.unapplied(f.name(), Applied); f.Mode == manifest.ModeEnforce {
			state, note, err = w.enforce(ctx, f, a)
		}
		if state != Applied || note != "" || err != nil {
			return state, note, err
		}
		return w.tendReleases(ctx, f)
	case w.Hold && isComponent(f.Component):
		return Pending, heldNote, nil
	}
	opponent, err := w.opponent(ctx, f.name())
	if opponent != "" && state != Failed {
		state, note = Differs, "server "+opponent+" has another version of it, and no older image"
	}
	if err == nil && opponent == "" && !w.Hold && w.settled(f.name()) {
		err = touch(w.manifestPath(f.Path))
	}
	return state, note, err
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

// touch makes k3s look at a file. It applies it if the Addon has another checksum.
func touch(name string) error { return os.Chtimes(name, time.Time{}, time.Now()) }

// seedOnce shows k3s an addon's file until some server has applied it, and never after.
func (w *watcher) seedOnce(ctx context.Context, f file) (State, string, error) {
	if w.seen.ledger[oncePrefix+f.name()] != "" || w.wasApplied(f) {
		return w.markSeeded(ctx, f, f)
	}
	state, note := w.unapplied(f.name(), Pending)
	if w.Hold {
		return state, note, nil
	}
	return state, note, w.reveal(f)
}

// markSeeded takes a once addon's files away from k3s for good.
func (w *watcher) markSeeded(ctx context.Context, own file, files ...file) (State, string, error) {
	errs := []error{w.enter(ctx, oncePrefix+own.name(), string(Seeded))}
	for _, f := range files {
		errs = append(errs, w.withdraw(f.Path))
	}
	return Seeded, "", errors.Join(errs...)
}

// reveal shows k3s one of the image's files.
func (w *watcher) reveal(f file) error {
	content, err := w.content(f)
	if err != nil {
		return err
	}
	return w.offer(f.Path, content)
}

// offer writes a file, unless a hand-placed one has come to have its name since Prepare ran.
func (w *watcher) offer(rel string, content []byte) error {
	found, err := w.scanFolder()
	if err != nil {
		return err
	}
	if other := rival(addonName(rel), found.unmarked); other != "" {
		return fmt.Errorf("%s has the same name; rename it", w.manifestPath(other))
	}
	return writeFile(w.manifestPath(rel), content)
}
