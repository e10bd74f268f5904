package distribution

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"kiln/image/input/gobuild"
	"kiln/image/input/oci"
	"kiln/image/input/registry"
	"kiln/image/root/tree"
	"kiln/internal/manifest"
	"kiln/k3s/recipe"
)

func (in Input) compile(ctx context.Context, p recipe.Program) (string, error) {
	return gobuild.Compiler{Cache: in.Cache, Lock: in.Lock, Progress: in.Progress}.FromRecipe(ctx, p, in.Arch)
}

func (in Input) fromBuild(ctx context.Context) (Result, error) {
	if err := in.checkVersion(recipe.Version); err != nil {
		return Result{}, err
	}
	dir, err := in.compile(ctx, recipe.K3s())
	if err != nil {
		return Result{}, err
	}
	programs, err := in.programs(ctx, dir)
	if err != nil {
		return Result{}, err
	}
	packaged, packagedErr := in.packaged(ctx, filepath.Join(dir, recipe.ManifestsDir))
	list, listErr := os.ReadFile(filepath.Join(dir, recipe.ImageList))
	if err := cmp.Or(packagedErr, listErr); err != nil {
		return Result{}, err
	}
	result := Result{
		Entries: slices.Concat(programs, packaged),
		K3s:     manifest.K3s{Version: recipe.Version, PauseImage: recipe.PauseImage},
	}
	for _, official := range in.wantedImages(list) {
		image, err := in.standIn(ctx, official)
		if err != nil {
			return Result{}, err
		}
		result.Images = append(result.Images, image)
	}
	return result, nil
}

// programs returns the files of the distribution's BinDir, given the folder of the compiled k3s.
func (in Input) programs(ctx context.Context, k3sDir string) ([]tree.Entry, error) {
	server, err := hostProgram(in.Spec.Distribution().Program(), filepath.Join(k3sDir, "server"))
	if err != nil {
		return nil, err
	}
	entries := []tree.Entry{server, tree.Symlink(in.binPath("containerd"), path.Base(server.Path), origin)}
	for _, tool := range recipe.Tools(in.hasFlannel()) {
		dir, err := in.compile(ctx, tool)
		if err != nil {
			return nil, err
		}
		for _, pkg := range tool.Packages {
			entry, err := hostProgram(in.binPath(path.Base(pkg)), filepath.Join(dir, path.Base(pkg)))
			if err != nil {
				return nil, err
			}
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

// replacement returns the recipe of the image that takes an official one's place.
func replacement(official string) (recipe.Image, bool) {
	for _, image := range recipe.Images() {
		if image.Replaces == registry.BaseName(official) {
			return image, true
		}
	}
	return recipe.Image{}, false
}

// standIn assembles the image that takes an official one's place, or pulls that if there is none.
func (in Input) standIn(ctx context.Context, official string) (oci.Image, error) {
	image, ok := replacement(official)
	switch {
	case !ok:
		pulled, err := in.OCI.Get(ctx, official, in.Arch)
		if err != nil {
			return pulled, fmt.Errorf("%w; source build takes traefik, servicelb and helm-controller from their official images",
				err)
		}
		return pulled, nil
	case image.Program == nil:
		return in.busybox(ctx)
	}
	return in.assemble(ctx, image)
}
