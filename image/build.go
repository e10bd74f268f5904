// Package image turns a spec into bootable disk images and updates, and publishes those.
package image

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"kiln/boards"
	"kiln/image/input/cache"
	"kiln/image/input/debian"
	"kiln/image/input/fetch"
	"kiln/image/input/oci"
	"kiln/image/spec"
	"kiln/image/spec/lock"
	"kiln/internal/diag"
	"kiln/internal/progress"
	"kiln/overlay/config/plan"
)

// BuildOptions say what to build.
type BuildOptions struct {
	// Spec is the path of kiln.yaml. The lock file lies beside it.
	Spec string
	// Boards replace the spec's, if there are any.
	Boards []string
	// Formats default to raw.
	Formats []string
	// Output is the folder for the images.
	Output string
	// Locked makes any change to the lock file an error.
	Locked bool
	// Offline builds from the cache alone.
	Offline bool
	// Key replaces the spec's private key, which signs the format update.
	Key string
	// Unsigned asks for an update with no signature.
	Unsigned bool
	// Version replaces the spec's.
	Version string
	// Progress receives progress and warnings.
	Progress io.Writer
}

// Built is what a build made for one board.
type Built struct {
	Board string
	Files []string
	// Omitted are the components that the image leaves out.
	Omitted []string
}

// Build builds a spec's images. The files of all boards appear together, or not at all.
func Build(ctx context.Context, o BuildOptions) ([]Built, error) {
	chosen, err := chooseFormats(o.Formats)
	if err != nil {
		return nil, err
	}
	b, err := newBuilder(o.Spec, o.Version, progress.New(o.Progress))
	if err != nil {
		return nil, err
	}
	b.cache.Offline = o.Offline
	if slices.Contains(chosen, updateFormat) && !o.Unsigned {
		if b.key, err = b.spec.Signing.Key(o.Key); errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%w, or pass --unsigned", err)
		} else if err != nil {
			return nil, err
		}
	}
	if err := refuseSecrets(b.spec, b.baked); err != nil {
		return nil, err
	}
	targets, all, err := b.chooseBoards(o.Boards)
	if err != nil {
		return nil, err
	}
	gathered := make([]*parts, len(targets))
	for i, board := range targets {
		if gathered[i], err = b.gather(ctx, board); err != nil {
			return nil, err
		}
		if err := b.refuseSigningKey(ctx, gathered[i], o.Key); err != nil {
			return nil, err
		}
		if err := b.saveLock(o.Locked, all && i == len(targets)-1); err != nil {
			return nil, err
		}
	}
	return b.writeAll(ctx, gathered, o.Output, chosen)
}

// builder holds what the boards of one build share.
type builder struct {
	spec     *spec.Spec
	baked    plan.Source // the baked-in cloud-config; with none, its Data is nil
	key      ed25519.PrivateKey
	cache    *cache.Cache
	lock     *lock.Lock
	fetch    *fetch.Client
	debian   *debian.Archive
	oci      *oci.Store
	progress *progress.Reporter
}

// newBuilder loads a spec and its lock. A version that is not empty replaces the spec's.
func newBuilder(specFile, version string, report *progress.Reporter) (*builder, error) {
	b := &builder{progress: report}
	var err error
	if b.spec, b.baked, err = loadSpec(specFile, b.progress); err != nil {
		return nil, err
	}
	if err := b.spec.SetVersion(cmp.Or(version, b.spec.Version)); err != nil {
		return nil, err
	}
	if b.cache, err = cache.Open(""); err != nil {
		return nil, err
	}
	if b.lock, err = lock.Load(lockFile(specFile)); err != nil {
		return nil, err
	}
	b.fetch = &fetch.Client{Cache: b.cache, Progress: b.progress}
	b.debian = &debian.Archive{
		Fetch: b.fetch, Cache: b.cache, Lock: b.lock, Mirrors: b.spec.Mirrors, Progress: b.progress,
	}
	b.oci = &oci.Store{Cache: b.cache, Lock: b.lock, Mirrors: b.spec.Mirrors, Progress: b.progress}
	return b, nil
}

// lockFile is named after its spec, so that two specs in one folder do not drop each other's pins.
func lockFile(specFile string) string {
	return strings.TrimSuffix(specFile, filepath.Ext(specFile)) + ".lock"
}

func (b *builder) saveLock(locked, prune bool) error {
	if changes := b.lock.Changes(prune); locked && len(changes) > 0 {
		return fmt.Errorf("%s would change in %d places (the first: %s); build once without --locked, and keep the result",
			lockFile(b.spec.At.File), len(changes), changes[0])
	}
	return b.lock.Save(prune)
}

// chooseBoards loads the boards to build, and says whether all of the spec's are among them.
func (b *builder) chooseBoards(asked []string) (chosen []*boards.Board, all bool, _ error) {
	listed := make([]*boards.Board, len(b.spec.Boards))
	for i, name := range b.spec.Boards {
		var err error
		if listed[i], err = boards.Load(name); err != nil {
			return nil, false, diag.At(b.spec.Places.At("boards[%d]", i), err)
		}
	}
	if len(asked) == 0 {
		for _, board := range listed {
			asked = append(asked, board.Name)
		}
	}
	for _, name := range asked {
		board := boardNamed(listed, name)
		if board == nil {
			var err error
			if board, err = boards.Load(name); err != nil {
				return nil, false, err
			}
		}
		if boardNamed(chosen, board.Name) == nil {
			chosen = append(chosen, board)
		}
	}
	leftOut := func(board *boards.Board) bool { return boardNamed(chosen, board.Name) == nil }
	return chosen, !slices.ContainsFunc(listed, leftOut), nil
}

func boardNamed(among []*boards.Board, name string) *boards.Board {
	for _, board := range among {
		if strings.EqualFold(board.Name, name) {
			return board
		}
	}
	return nil
}
