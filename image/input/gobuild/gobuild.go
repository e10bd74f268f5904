// Package gobuild compiles Go programs for Linux into the cache. What it makes depends on their
// source and the compilers' versions, and on none of the user's Go settings.
package gobuild

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"kiln/image/input/cache"
	"kiln/image/spec/lock"
	"kiln/internal/progress"
	"kiln/internal/retry"
	"kiln/k3s/recipe"
)

// format changes when the same inputs would give other files.
const format = 2

// workDir is where the source lies, inside the cache entry, during a compile.
const workDir = ".work"

// Compiler compiles programs, once for each set of inputs.
type Compiler struct {
	Cache    *cache.Cache
	Lock     *lock.Lock
	Progress *progress.Reporter
}

// FromRecipe returns the folder that holds the program's files and its data.
func (c Compiler) FromRecipe(ctx context.Context, p recipe.Program, arch string) (string, error) {
	return c.compile(ctx, p, arch, "", func(t *toolchain, out, work string) error {
		first, err := t.writeModule(ctx, work, p)
		if err != nil {
			return err
		}
		for _, name := range p.Data {
			if err := copyFiles(out, os.DirFS(first), name); err != nil {
				return err
			}
		}
		return nil
	})
}

// FromFS compiles main packages, such as ./cmd/x, of the module in source. It returns the folder
// that holds the static programs, each named by its package's last element.
func (c Compiler) FromFS(ctx context.Context, source fs.FS, arch string, packages ...string) (string, error) {
	hash, err := HashSource(source)
	if err != nil {
		return "", err
	}
	var names []string
	for _, pkg := range packages {
		names = append(names, path.Base(pkg))
	}
	p := recipe.Program{Name: strings.Join(names, " and "), Packages: packages}
	return c.compile(ctx, p, arch, hash, func(_ *toolchain, _, work string) error {
		return copyFiles(work, source, ".")
	})
}

// HashSource returns the SHA-256 of all that FromFS would compile.
func HashSource(source fs.FS) (string, error) {
	hash := sha256.New()
	err := eachFile(source, ".", func(name string, data []byte) error {
		_, err := fmt.Fprintf(hash, "%q %x\n", name, sha256.Sum256(data))
		return err
	})
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}

// compile builds p from the module that prepare lays out in work.
func (c Compiler) compile(ctx context.Context, p recipe.Program, arch, source string,
	prepare func(t *toolchain, out, work string) error,
) (string, error) {
	dir := ""
	t, err := c.toolchain(ctx, p, arch)
	if err == nil {
		dir, err = c.Cache.Derive(ctx, "go", []any{format, p, t, source}, func(out string) error {
			work := filepath.Join(out, workDir)
			b := build{toolchain: t, recipe: p, work: work, out: out, progress: c.Progress}
			if err := b.run(ctx, func() error { return prepare(&t, out, work) }); err != nil {
				return err
			}
			return os.RemoveAll(work)
		})
	}
	if err != nil {
		return "", fmt.Errorf("cannot compile %s for %s: %w", p.Name, arch, err)
	}
	return dir, nil
}

// toolchain finds the compilers for p, and names them and p's modules in the lock. They are pinned
// under their versions: kiln cannot choose another, but a locked build must notice a change.
func (c Compiler) toolchain(ctx context.Context, p recipe.Program, arch string) (toolchain, error) {
	t, err := findGo(ctx, arch)
	if err != nil {
		return t, err
	}
	if c.Cache.Offline {
		t.env = append(t.env, "GOPROXY=off")
	}
	pins := [][3]string{{"toolchain", t.Go, "Go"}}
	if p.CGO {
		if err := t.addC(ctx); err != nil {
			return t, err
		}
		pins = append(pins, [3]string{"toolchain", t.C, "C"})
	}
	for _, m := range p.Modules {
		pins = append(pins, [3]string{"module", m.Path + "@" + m.Version, m.Sum})
	}
	for _, pin := range pins {
		if _, err := c.Lock.Pin(pin[0], pin[1], func() (string, error) { return pin[2], nil }); err != nil {
			return t, err
		}
	}
	return t, nil
}

// build is one run of the compiler.
type build struct {
	toolchain toolchain
	recipe    recipe.Program
	work, out string
	progress  *progress.Reporter
}

func (b build) run(ctx context.Context, prepare func() error) error {
	stale, err := b.gather(ctx, prepare)
	if err != nil {
		return err
	}
	if b.recipe.Minutes > 0 && stale > 100 {
		b.progress.Printf("The first compile of %s takes about %d minutes on two cores. It resumes if interrupted, "+
			"and later builds reuse it.",
			b.recipe.Name, b.recipe.Minutes)
	}
	step := b.progress.Start(fmt.Sprintf("Compiling %s for %s", b.recipe.Name, b.toolchain.Arch), int64(stale))
	defer step.End()
	if err := b.link(ctx, step); err != nil || !b.recipe.CGO {
		return err
	}
	return b.fitLibc(ctx, step, imageGlibcMinor)
}

// gather downloads the source, and counts the packages that Go's own cache lacks.
func (b build) gather(ctx context.Context, prepare func() error) (int, error) {
	if len(b.recipe.Modules) > 0 {
		defer b.progress.Start("Fetching the source of "+b.recipe.Name, 0).End()
	}
	list := b.args("list", "-deps", "-f", "{{if .Stale}}{{.StaleReason}}{{end}}")
	out, err := retry.Do(ctx, retry.Policy{Tries: 3}, func() ([]byte, error) {
		if err := prepare(); err != nil {
			return nil, err
		}
		return b.toolchain.run(ctx, b.work, nil, list...)
	})
	return bytes.Count(out, []byte("\n")) - bytes.Count(out, []byte("available in build cache")), err
}

func (b build) args(verb string, flags ...string) []string {
	// With the pure Go resolver everywhere, programs with and without cgo share compiled packages.
	tags := append([]string{"netgo", "osusergo"}, b.recipe.Tags...)
	args := []string{verb, "-mod=mod", "-trimpath", "-buildvcs=false", "-tags", strings.Join(tags, ",")}
	args = slices.Concat(args, b.recipe.CompilerFlags(), flags, b.recipe.Packages)
	if b.recipe.Main != "" {
		args = append(args, "./"+b.recipe.Name)
	}
	return args
}

func (b build) link(ctx context.Context, step *progress.Step, ldflags ...string) error {
	ldflags = append(ldflags, "-s", "-w")
	for _, name := range slices.Sorted(maps.Keys(b.recipe.Vars)) {
		ldflags = append(ldflags, "-X", name+"="+b.recipe.Vars[name])
	}
	if b.recipe.GoVersionVar != "" {
		ldflags = append(ldflags, "-X", b.recipe.GoVersionVar+"="+b.toolchain.Go)
	}
	args := b.args("build", "-v", "-ldflags", strings.Join(ldflags, " "), "-o", b.out+string(filepath.Separator))
	_, err := b.toolchain.run(ctx, b.work, lineCounter{step}, args...)
	return err
}

// fitLibc links again, statically, if the host's C library is one that the image does not have.
func (b build) fitLibc(ctx context.Context, step *progress.Step, glibcMinor int) error {
	missing, err := missingLibc(b.out, glibcMinor)
	if missing == "" || err != nil {
		return err
	}
	if err := b.link(ctx, step, "-linkmode=external", "-extldflags=-static"); err != nil {
		return fmt.Errorf("it would need %s, but the image has glibc 2.%d, and a static link fails; "+
			"install this host's static C library (such as glibc-static), or build on Debian 13: %w", missing, glibcMinor, err)
	}
	return nil
}

// lineCounter counts the packages that go build -v names.
type lineCounter struct{ step *progress.Step }

func (c lineCounter) Write(p []byte) (int, error) {
	c.step.Add(int64(bytes.Count(p, []byte("\n"))))
	return len(p), nil
}
