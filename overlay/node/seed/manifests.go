package seed

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/manifest"
)

// seedManifests brings k3s's manifests folder in step with the image and the config.
func (s *seeder) seedManifests() error {
	found, err := s.scanFolder()
	if err != nil {
		return err
	}
	files, err := s.packagedFiles()
	if err != nil {
		return err
	}
	s.setAsideStaged(&found)
	files = append(files, s.addonFiles()...)
	var errs []error
	for i := range files {
		s.classify(&files[i], files[:i], found)
		errs = append(errs, s.place(files[i], found))
	}
	s.next.Files = files
	errs = append(errs, s.buryDropped(files, found), s.holdBack(files, found))
	return errors.Join(append(errs, s.spare(&s.warnings))...)
}

// setAsideStaged tells from users' files those that an official binary wrote at the last start,
// which have no marker either.
func (s *seeder) setAsideStaged(found *folder) {
	if slices.Contains(found.marked, "rolebindings.yaml") {
		return
	}
	found.unmarked = slices.DeleteFunc(found.unmarked, func(rel string) bool {
		staged := s.wasActive(rel) && path.Dir(rel) != addonFolder && !slices.Contains(s.Written, rel)
		if staged {
			found.staged = append(found.staged, rel)
		}
		return staged
	})
}

// wasActive reports whether the image had this file for k3s at the last start.
func (s *seeder) wasActive(rel string) bool {
	return slices.ContainsFunc(s.last.Files, func(f file) bool {
		return f.Path == rel && (f.Inactive == "" || f.Inactive == Skipped)
	})
}

// addonFiles lists each addon before its hooks.
func (s *seeder) addonFiles() []file {
	if s.Hold {
		return slices.DeleteFunc(slices.Clone(s.last.Files), func(f file) bool { return f.Component != "" })
	}
	var files []file
	for _, a := range s.Manifest.Addons {
		own := file{Path: addonPath(a.Name), Mode: a.Mode}
		if len(a.Hooks) > 0 {
			own.Sequence = a.Name
		}
		files = append(files, own)
		for _, hook := range a.Hooks {
			files = append(files, file{Path: addonPath(hook.Name), Mode: a.Mode, Sequence: a.Name, Hook: &hook})
		}
	}
	return files
}

func (s *seeder) holds(f file) bool { return s.Hold && f.Component == "" }

// classify decides whether a file is to be applied.
func (s *seeder) classify(f *file, earlier []file, found folder) {
	if s.holds(*f) {
		return
	}
	if f.Hook != nil {
		own := earlier[slices.IndexFunc(earlier, func(other file) bool { return other.Sequence == f.Sequence })]
		f.Inactive, f.Rival = own.Inactive, own.Rival
		return
	}
	f.Rival = rival(f.name(), found.unmarked)
	staged := f.Component != "" && s.stagesItself()
	switch {
	case s.omits(f.Component) || f.Component != "" && !staged && !s.hasPackaged(f.Path):
		f.Inactive = omitted
	case s.disables(f.Path):
		f.Inactive = Disabled
	case f.Rival != "" && (!staged || f.Rival != f.Path):
		f.Inactive = Clash
		s.warnings.Warnf(diag.Pos{File: s.manifestPath(f.Rival)},
			"k3s would take this file and the image's %s for one addon, so kiln leaves %[1]s alone; rename this file", f.name())
	case slices.Contains(found.skips, path.Base(f.Path)):
		f.Inactive = Skipped
	}
}

func (c Config) hasPackaged(rel string) bool {
	_, err := os.Stat(c.inImage(layout.PackagedDir, rel))
	return err == nil
}

// place writes a file, or buries it, or makes sure that k3s sees nothing of it.
func (s *seeder) place(f file, found folder) error {
	switch {
	case f.Mode == manifest.ModeOnce, f.Inactive == Clash:
		// Only the cluster knows whether a once addon has been seeded, so Watch writes its file.
		return errors.Join(s.withdraw(f.Path), s.withdraw(found.graves[f.name()]...))
	case s.holds(f):
		return nil
	case f.isGone() && (s.wasActive(f.Path) || slices.Contains(found.marked, f.Path)):
		return s.bury(f.Path, found)
	case f.isGone():
		return nil
	}
	if err := s.withdraw(found.graves[f.name()]...); err != nil {
		return err
	}
	if f.Component != "" && s.stagesItself() {
		return nil
	}
	content, err := s.content(f)
	if err != nil {
		return fmt.Errorf("cannot seed %s: %w", f.name(), err)
	}
	if f.Sequence == "" {
		return writeFile(s.manifestPath(f.Path), content)
	}
	// Watch writes it in its turn. Until then an older one would take back objects that have moved.
	if old, _ := os.ReadFile(s.manifestPath(f.Path)); bytes.Equal(old, content) {
		return nil
	}
	return s.withdraw(f.Path)
}

// content returns what a file is to hold.
func (c Config) content(f file) ([]byte, error) {
	if f.Component == "" {
		data, err := os.ReadFile(c.inImage(layout.AddonsDir, path.Base(f.Path)))
		return append([]byte(marker), data...), err
	}
	template, err := os.ReadFile(c.inImage(layout.PackagedDir, f.Path))
	if err != nil {
		return nil, err
	}
	return c.fill(append([]byte(marker), template...))
}

// bury takes a file away from k3s, if it is there, and leaves word for Watch to remove its objects.
func (c Config) bury(rel string, found folder) error {
	if err := writeFile(c.manifestPath(duePath(addonName(rel))), []byte(tombstone)); err != nil {
		return err
	}
	return c.unseed(rel, found)
}

// unseed removes a file unless it is a user's. Of a staged one it keeps a copy, as nothing shows
// whether a user has edited it.
func (c Config) unseed(rel string, found folder) error {
	if !slices.Contains(found.staged, rel) {
		return c.withdraw(rel)
	}
	return moveFile(c.manifestPath(rel), filepath.Join(c.DataDir, "server", "manifests-disabled", rel))
}

// buryDropped removes what earlier images seeded and this one lacks.
func (s *seeder) buryDropped(files []file, found folder) error {
	var errs []error
	for name, graves := range found.graves {
		if rival(name, found.unmarked) != "" {
			errs = append(errs, s.withdraw(slices.DeleteFunc(slices.Clone(graves), isDue)...))
		}
	}
	if s.Hold {
		return errors.Join(errs...)
	}
	earlier := slices.Clone(s.last.Files)
	for _, rel := range found.marked {
		if !slices.ContainsFunc(earlier, func(f file) bool { return f.Path == rel }) {
			earlier = append(earlier, file{Path: rel})
		}
	}
	for _, old := range earlier {
		i := slices.IndexFunc(files, func(f file) bool { return f.name() == old.name() })
		switch {
		case i >= 0 && files[i].Path == old.Path:
		case i < 0 && old.Mode != manifest.ModeOnce && old.Inactive != Clash && rival(old.name(), found.unmarked) == "":
			errs = append(errs, s.bury(old.Path, found))
		default:
			errs = append(errs, s.unseed(old.Path, found))
		}
	}
	return errors.Join(errs...)
}

// holdBack hides files from k3s: under Hold the components', which an official binary writes
// whatever kiln does, and a user's until Watch has removed the component whose name it takes.
func (s *seeder) holdBack(files []file, found folder) error {
	var holds []string
	for _, f := range files {
		switch {
		case !isComponent(f.Component):
		case s.Hold && f.Inactive == "":
			holds = append(holds, holdPath(f.Path))
		case f.Rival != "" && isMarked(s.manifestPath(duePath(f.name()))):
			holds = append(holds, holdPath(f.Rival))
		}
	}
	stale := slices.DeleteFunc(found.holds, func(rel string) bool { return slices.Contains(holds, rel) })
	errs := []error{s.withdraw(stale...)}
	if len(holds) > 0 && s.MakeVolatile != nil {
		errs = append(errs, makeDir(s.manifestPath(holdFolder)), s.MakeVolatile(s.manifestPath(holdFolder)))
	}
	for _, rel := range holds {
		errs = append(errs, writeFile(s.manifestPath(rel), []byte(marker)))
	}
	return errors.Join(errs...)
}
