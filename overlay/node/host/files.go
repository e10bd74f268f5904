//go:build linux

package host

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/host/kept"
)

// A record says which files the config has written, so that they can follow their source. There are
// two: one lasts as long as the files on state, the other for a boot.
type record map[string]written

const (
	lastingRecord = layout.StateDir + "/files.json"
	bootRecord    = layout.RunDir + "/files.json"
)

// written is what the config did to one path.
type written struct {
	// Request identifies what the config asked for, and Sum the content that came of it. An append has no Sum.
	Request string `json:"request,omitempty"`
	Sum     string `json:"sum,omitempty"`
	// Appended is the text added to a file that is otherwise not the config's.
	Appended []byte `json:"appended,omitempty"`
	// Had is the owner and mode of such a file, if the config asked for others.
	Had *store.Entry `json:"had,omitempty"`
	// Before is what had the path, if that was small. The first release gives back only this.
	Before *original `json:"before,omitempty"`
}

type original struct {
	Content []byte      `json:"content,omitempty"`
	Mode    fs.FileMode `json:"mode"`
	Link    string      `json:"link,omitempty"`
}

func request(file plan.File) string {
	text := fmt.Appendf(nil, "%v %t %q %t %s", file.Mode, file.DefaultMode, file.Owner, file.Append, file.Content)
	return store.Checksum(text)
}

// lasts reports whether a file at path outlives a boot.
func (h *Host) lasts(path string) bool {
	return plan.Within(path, h.Persist...) || !plan.Within(path, "/etc", "/run", "/tmp")
}

// inMemory reports whether path is in the part of /etc that each boot makes anew.
func (h *Host) inMemory(path string) bool { return plan.Within(path, "/etc") && !h.lasts(path) }

// Wrote reports whether content is what the config last wrote to path, on state.
func (h *Host) Wrote(path string, content []byte) bool {
	var lasting record
	return store.Load(h.path(lastingRecord), &lasting) == nil && lasting[path].Sum == store.Checksum(content)
}

// records is both records while files are applied.
type records struct {
	// lasting is nil if the files on state are to be left alone.
	lasting, boot record
}

func (l records) get(path string) (written, bool) {
	if entry, ok := l.boot[path]; ok {
		return entry, true
	}
	entry, ok := l.lasting[path]
	return entry, ok
}

func (l records) remove(path string) {
	delete(l.lasting, path)
	delete(l.boot, path)
}

func (h *Host) enter(l records, path string, entry written) {
	l.boot[path] = entry
	if entry.Request = ""; h.lasts(path) {
		l.lasting[path] = entry
	}
}

func (h *Host) saveRecords(l records) error {
	err := store.Save(h.path(bootRecord), l.boot)
	if l.lasting == nil {
		return err
	}
	return errors.Join(err, store.Save(h.path(lastingRecord), l.lasting))
}

// applyFiles writes each file once a boot and whenever its source changes, and undoes those that the
// source has dropped. Files below a mount wait for it. If early, it touches only those in memory. It
// returns the paths that it touched.
func (h *Host) applyFiles(files []plan.File, mounts []plan.Mount, early bool) (changed []string, faults diag.List) {
	note := func(err error) { faults.Add(diag.Pos{}, err) }
	l := records{record{}, record{}}
	note(store.Load(h.path(bootRecord), &l.boot))
	if err := store.Load(h.path(lastingRecord), &l.lasting); err != nil {
		l.lasting = nil
		faults.Errorf(diag.Pos{}, "the config's files on the state partition are left as they are: %v", err)
	} else if early {
		l.lasting = nil
	}
	waits := func(path string) bool {
		missing := func(m plan.Mount) bool { return plan.Within(path, m.Path) && !h.System.Mounted(m.Path) }
		return l.lasting == nil && h.lasts(path) || slices.ContainsFunc(mounts, missing)
	}
	files = slices.DeleteFunc(joinAppends(h.followLinks(files, early)), func(f plan.File) bool { return waits(f.Path) })
	appends := map[string]bool{}
	for _, file := range files {
		appends[file.Path] = file.Append
	}

	known := slices.AppendSeq(slices.Collect(maps.Keys(l.lasting)), maps.Keys(l.boot))
	for _, path := range slices.Compact(slices.Sorted(slices.Values(known))) {
		entry, _ := l.get(path)
		if isAppend, wanted := appends[path]; waits(path) || wanted && isAppend == (entry.Sum == "") {
			continue
		}
		if err := h.own(func() error { return h.undoFile(path, entry) }, path); err != nil {
			faults.Errorf(diag.Pos{}, "cannot remove %s, which the config has dropped: %v", path, err)
			files = slices.DeleteFunc(files, func(f plan.File) bool { return f.Path == path })
			continue
		}
		l.remove(path)
		changed = append(changed, path)
	}
	due := slices.DeleteFunc(slices.Clone(files), func(f plan.File) bool { return l.boot[f.Path].Request == request(f) })
	if len(due)+len(changed) > 0 {
		written, writeFaults := h.writeFiles(due, l)
		changed, faults = append(changed, written...), append(faults, writeFaults...)
		note(h.saveRecords(l))
	}
	h.files = files
	return slices.Compact(slices.Sorted(slices.Values(changed))), faults
}

// writeFiles enters new paths in the records before it writes. After a power cut, the config's own
// file would otherwise be taken for the one to give back.
func (h *Host) writeFiles(files []plan.File, l records) (changed []string, faults diag.List) {
	fail := func(file plan.File, err error) {
		faults.Errorf(file.At, "cannot write %s: %s", file.Path, writeFault(err))
	}
	isNew := map[string]bool{}
	var ready []plan.File
	for _, file := range files {
		if _, ours := l.get(file.Path); !ours {
			entry, err := h.setAside(file)
			if err != nil {
				fail(file, err)
				continue
			}
			h.enter(l, file.Path, entry)
			isNew[file.Path] = true
		}
		ready = append(ready, file)
	}
	unsaved := h.saveRecords(l)
	changes := func() map[string][]kept.Change { return kept.Changes(h.Root) }
	if h.watched == nil { // no change can be added meanwhile
		changes = sync.OnceValue(changes)
	}
	for _, file := range ready {
		entry, _ := l.get(file.Path)
		if isNew[file.Path] {
			entry.Appended = nil
		}
		err, allFit := unsaved, true
		if !isNew[file.Path] || !h.lasts(file.Path) || unsaved == nil {
			err = h.own(func() (err error) {
				if file.Append {
					return h.appendTo(file, &entry)
				}
				allFit, err = h.replace(file, &entry, changes()[file.Path])
				return err
			}, file.Path)
		}
		if err != nil {
			if fail(file, err); isNew[file.Path] {
				l.remove(file.Path)
				_ = os.Remove(h.aside(file.Path)) // there may be no copy
			}
			continue
		}
		if !allFit {
			faults.Warnf(file.At, "%s now differs where a command had changed it, so that change is left out", file.Path)
		}
		entry.Request = request(file)
		h.enter(l, file.Path, entry)
		changed = append(changed, file.Path)
	}
	return changed, faults
}

// joinAppends leaves one file for each path.
func joinAppends(files []plan.File) []plan.File {
	var joined []plan.File
	index := map[string]int{}
	for _, file := range files {
		switch i, seen := index[file.Path]; {
		case !seen:
			index[file.Path] = len(joined)
			joined = append(joined, file)
		case file.Append:
			joined[i].Content = slices.Concat(joined[i].Content, file.Content)
		default:
			joined[i] = file
		}
	}
	return joined
}

func writeFault(err error) string {
	if errors.Is(err, syscall.EROFS) {
		return "that folder is read-only; use /etc, /usr/local, " + strings.Join(layout.StateDirs, ", ") +
			", or files: in kiln.yaml"
	}
	return err.Error()
}
