// Package debian resolves, verifies and unpacks Debian packages. It runs none of their scripts.
package debian

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"kiln/image/input/cache"
	"kiln/image/input/fetch"
	"kiln/image/root/tree"
	"kiln/image/spec/lock"
	"kiln/internal/progress"
)

// The suites that packages come from.
const (
	stable    = "trixie"
	updates   = stable + "-updates"
	security  = stable + "-security"
	backports = stable + "-backports"
)

// connections is how many files are downloaded at once.
const connections = 8

// Archive is Debian 13 with its updates. It is safe for concurrent use.
type Archive struct {
	Fetch *fetch.Client
	Cache *cache.Cache
	Lock  *lock.Lock
	// Mirrors are the spec's. The keys "debian" and "debian-security" count here.
	Mirrors  map[string]string
	Progress *progress.Reporter
	// Keyring holds OpenPGP keys to trust in place of Debian's, for tests.
	Keyring []byte

	mu       sync.Mutex
	releases []*release        // in the order of suites
	indexes  map[string]*index // by architecture
}

// Request names the packages of one root or container image. A name may end in "/backports".
type Request struct {
	// Set is the key of the result in the lock, such as "root vm-amd64".
	Set  string
	Arch string
	// Packages come with their dependencies, and Alone without.
	Packages, Alone []string
	// Skip are dependencies to do without. One that is also asked for by name is installed.
	Skip []string
	// Needs are met last, like a Depends line: "a | virtual" takes a unless another package provides virtual.
	Needs string
}

// Package is an unpacked package.
type Package struct {
	Name, Version, Arch string
	// Date is the one that the package's own archive bears.
	Date time.Time
	// Entries are in the archive's order, without the root. Their contents lie in the cache.
	Entries []tree.Entry
	// Owners has, by path, the entries that root does not own outright.
	Owners map[string]Owner
}

// Origin returns the origin of a package's entries.
func Origin(name string) string { return "package " + name }

// Owner names the user and group of an entry.
type Owner struct{ User, Group string }

// Resolve pins the packages of a request, and returns them in order of name.
// It reads Debian's indexes only if the lock lacks a package.
func (a *Archive) Resolve(ctx context.Context, req Request) ([]lock.Package, error) {
	pinned := a.Lock.Debian(req.Set)
	pinned = slices.DeleteFunc(pinned, func(p lock.Package) bool { return p.Arch != req.Arch && p.Arch != "all" })
	chosen, err := resolve(req, pinned, nil)
	if errors.Is(err, errNotPinned) {
		var ix *index
		if ix, err = a.index(ctx, req.Arch); err == nil {
			chosen, err = resolve(req, pinned, ix)
		}
	}
	if err != nil {
		return nil, err
	}
	a.Lock.UseDebian(req.Set, chosen)
	return chosen, nil
}

// Install resolves a request, and returns its packages in order of name.
func (a *Archive) Install(ctx context.Context, req Request) ([]Package, error) {
	pins, err := a.Resolve(ctx, req)
	if err != nil {
		return nil, err
	}
	if err := a.unpackMissing(ctx, req.Set, pins); err != nil {
		return nil, err
	}
	packages := make([]Package, len(pins))
	for i, pin := range pins {
		if packages[i], err = a.readUnpacked(pin); err != nil {
			return nil, err
		}
	}
	return packages, nil
}

func (a *Archive) unpackMissing(ctx context.Context, set string, pins []lock.Package) error {
	var missing []lock.Package
	var size int64
	for _, pin := range pins {
		if _, ok := a.Cache.Derived(unpackedKind, unpackedKey(pin)); !ok {
			missing, size = append(missing, pin), size+pin.Size
		}
	}
	if len(missing) == 0 {
		return nil
	}
	// The kernel takes as long as all the rest, so it must not come last.
	slices.SortStableFunc(missing, func(a, b lock.Package) int { return cmp.Compare(b.Size, a.Size) })
	title := fmt.Sprintf("fetching Debian packages for %s (%d, %s)", set, len(missing), humanize.IBytes(uint64(size)))
	step := a.Progress.Start(title, size)
	defer step.End()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(connections)
	for _, pin := range missing {
		group.Go(func() error {
			defer step.Add(pin.Size)
			return a.unpack(ctx, pin)
		})
	}
	return group.Wait()
}

// decoders bounds how many archives are decompressed at once, since each holds a dictionary in memory.
var decoders = make(chan struct{}, min(runtime.GOMAXPROCS(0), 4))

func (a *Archive) unpack(ctx context.Context, pin lock.Package) error {
	_, err := a.Cache.Derive(ctx, unpackedKind, unpackedKey(pin), func(dir string) error {
		blob, err := a.download(ctx, pin)
		if err != nil {
			return err
		}
		decoders <- struct{}{}
		defer func() { <-decoders }()
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := unpackDeb(blob.Path, dir); err != nil {
			return fmt.Errorf("cannot unpack package %s %s: %w", pin.Name, pin.Version, err)
		}
		return nil
	})
	return err
}

func (a *Archive) download(ctx context.Context, pin lock.Package) (cache.Blob, error) {
	released, _ := time.Parse(time.DateOnly, pin.Released) // only the snapshot archive needs it
	return a.downloadFrom(ctx, pin, a.mirror(pin.Suite).packageURLs(released))
}

// downloadFrom goes on to the next archive only if one no longer has the package.
func (a *Archive) downloadFrom(ctx context.Context, pin lock.Package, archives []string) (cache.Blob, error) {
	blob, err := a.Fetch.LimitedBlob(ctx, archives[0]+"/"+pin.Path, pin.SHA256, pin.Size)
	switch {
	case !errors.Is(err, fetch.ErrNotFound):
		return blob, err
	case len(archives) == 1:
		return blob, fmt.Errorf("%w; mirrors drop old versions, so move the pin of %s with kiln lock --update, "+
			"or use Debian's snapshot archive with %s=%s", err, pin.Name, mirrorVariable, snapshot)
	}
	if blob, err = a.downloadFrom(ctx, pin, archives[1:]); err != nil {
		err = fmt.Errorf("%s %s has left the mirror: %w", pin.Name, pin.Version, err)
	}
	return blob, err
}
