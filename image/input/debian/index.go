package debian

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"kiln/image/input/cache"
	"kiln/image/input/decompress"
	"kiln/image/input/fetch"
	"kiln/image/spec/lock"
)

var (
	// suites are in order of preference between equal versions: stable keeps its files longest.
	suites     = []string{stable, security, updates, backports}
	components = []string{"main", "non-free-firmware"}
	// keptFields are a third of an index, and all that resolving needs.
	keptFields = strings.Fields(`
		Package Version Architecture Priority Pre-Depends Depends Provides Conflicts Filename Size SHA256`)
)

const (
	indexFile    = "Packages.xz"
	maxIndexSize = 512 << 20
	maxIndexLine = 4 << 20
)

// index is all that Debian offers for one architecture.
type index struct {
	byName    map[string][]offer
	providers map[string][]string
}

// offer is one version of a package in one suite.
type offer struct {
	text paragraph
	from *release
}

func (o offer) candidate() (*candidate, error) {
	size, _ := strconv.ParseInt(o.text.field("Size"), 10, 64) // checked below
	p := lock.Package{
		Name: o.text.field("Package"), Version: o.text.field("Version"), Arch: o.text.field("Architecture"),
		Suite: o.from.suite, Released: o.from.date.Format(time.DateOnly),
		Path: o.text.field("Filename"), SHA256: o.text.field("SHA256"), Size: size,
		Depends:  strings.Trim(o.text.field("Pre-Depends")+", "+o.text.field("Depends"), ", "),
		Provides: o.text.field("Provides"), Conflicts: o.text.field("Conflicts"),
	}
	if priority := o.text.field("Priority"); slices.Contains(priorities, priority) {
		p.Priority = priority
	}
	if size <= 0 || len(p.SHA256) != 64 || !fs.ValidPath(p.Path) {
		return nil, fmt.Errorf("the index of %s gives package %s no valid path, size or SHA-256", p.Suite, p.Name)
	}
	return newCandidate(p)
}

func (a *Archive) index(ctx context.Context, arch string) (*index, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if ix, ok := a.indexes[arch]; ok {
		return ix, nil
	}
	step := a.Progress.Start("reading Debian's package lists for "+arch, 0)
	defer step.End()
	if a.releases == nil {
		releases, err := inParallel(suites, func(suite string) (*release, error) { return a.fetchRelease(ctx, suite) })
		if err != nil {
			return nil, err
		}
		a.releases, a.indexes = releases, map[string]*index{}
	}
	lists, err := inParallel(a.releases, func(r *release) ([]string, error) {
		return inParallel(components, func(component string) (string, error) {
			return a.packageList(ctx, r, component, arch)
		})
	})
	if err != nil {
		return nil, err
	}
	ix := &index{byName: map[string][]offer{}, providers: map[string][]string{}}
	for i, r := range a.releases {
		for _, list := range lists[i] {
			ix.add(list, r)
		}
	}
	a.indexes[arch] = ix
	return ix, nil
}

// inParallel maps items through work. Of several errors it gives the first item's, so a message does not vary.
func inParallel[In, Out any](items []In, work func(In) (Out, error)) ([]Out, error) {
	results, errs := make([]Out, len(items)), make([]error, len(items))
	var group sync.WaitGroup
	for i, item := range items {
		group.Go(func() { results[i], errs[i] = work(item) })
	}
	group.Wait()
	return results, cmp.Or(errs...)
}

func (ix *index) add(list string, from *release) {
	for text := range paragraphs(list) {
		name := text.field("Package")
		ix.byName[name] = append(ix.byName[name], offer{text, from})
		for provided := range strings.SplitSeq(text.field("Provides"), ",") {
			virtual, _, _ := strings.Cut(provided, "(")
			if virtual = strings.TrimSpace(virtual); virtual != "" {
				ix.providers[virtual] = append(ix.providers[virtual], name)
			}
		}
	}
}

// packageList returns a component's index, cut down to keptFields.
func (a *Archive) packageList(ctx context.Context, r *release, component, arch string) (string, error) {
	name := component + "/binary-" + arch + "/" + indexFile
	listed, ok := r.files[name]
	if !ok {
		return "", fmt.Errorf("%s lists no %s", fetch.Redact(r.url+"/InRelease"), name)
	}
	dir, err := a.Cache.Derive(ctx, "debian-index", []any{listed.sha256, keptFields}, func(dir string) error {
		blob, err := a.fetchIndex(ctx, r, name)
		if err != nil {
			return err
		}
		return condense(blob.Path, filepath.Join(dir, "Packages"))
	})
	if err != nil {
		return "", err
	}
	list, err := os.ReadFile(filepath.Join(dir, "Packages"))
	return string(list), err
}

// fetchIndex asks by hash where it can, which still works while a mirror is being updated.
func (a *Archive) fetchIndex(ctx context.Context, r *release, name string) (cache.Blob, error) {
	listed := r.files[name]
	if r.byHash {
		byHash := r.url + "/" + path.Dir(name) + "/by-hash/SHA256/" + listed.sha256
		blob, err := a.Fetch.LimitedBlob(ctx, byHash, listed.sha256, listed.size)
		if !errors.Is(err, fetch.ErrNotFound) {
			return blob, err
		}
	}
	return a.Fetch.LimitedBlob(ctx, r.url+"/"+name, listed.sha256, listed.size)
}

func condense(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	text, err := decompress.ForFile(indexFile).Open(in)
	if err != nil {
		return err
	}
	defer text.Close()
	var kept []byte
	lines := bufio.NewScanner(io.LimitReader(text, maxIndexSize))
	lines.Buffer(make([]byte, 64<<10), maxIndexLine)
	for keep := false; lines.Scan(); {
		line := lines.Text()
		if line == "" || !isContinuation(line) {
			keep = line == "" || slices.ContainsFunc(keptFields, func(name string) bool { return hasName(line, name) })
		}
		if keep {
			kept = append(append(kept, line...), '\n')
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("cannot read Debian's index: %w", err)
	}
	return os.WriteFile(to, kept, 0o644)
}
