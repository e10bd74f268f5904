package debian

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pault.ag/go/debian/dependency"

	"kiln/image/spec/lock"
	"kiln/internal/diag"
)

var (
	// errNotPinned says that the pins alone do not meet a request.
	errNotPinned = errors.New("a package is not pinned")
	// errAgain says that a package or its version was chosen before all demands on it were known.
	errAgain = errors.New("a package needs another choice")
)

// need is one item of a package's dependencies: any of its choices will do.
type need struct {
	by      *candidate
	choices []dependency.Possibility
	// deferred is set once a need for a virtual package has waited its turn.
	deferred bool
}

// resolver picks packages as apt does on an empty system, but for Recommends and Breaks.
type resolver struct {
	*catalog
	req    Request
	chosen map[string]*candidate
	// offered maps a real or virtual name to the chosen packages that bear or provide it.
	offered map[string][]*candidate
	// installed are the chosen packages that make up one system, in the order of choice.
	installed []*candidate
	// firm needs name one real package. They go first, since their packages may meet the open ones.
	firm, open []need
}

// resolve meets a request from the pins and, unless ix is nil, from the index. No pin moves.
func resolve(req Request, pins []lock.Package, ix *index) ([]lock.Package, error) {
	c, err := newCatalog(pins, ix)
	if err != nil {
		return nil, err
	}
	for {
		r := &resolver{catalog: c, req: req, chosen: map[string]*candidate{}, offered: map[string][]*candidate{}}
		if err := r.run(); errors.Is(err, errAgain) {
			continue
		} else if err != nil {
			return nil, err
		}
		var packages []lock.Package
		for _, name := range slices.Sorted(maps.Keys(r.chosen)) {
			packages = append(packages, r.chosen[name].Package)
		}
		return packages, nil
	}
}

func (r *resolver) run() error {
	if err := r.takeNamed(slices.Concat(r.req.Packages, r.early), true); err != nil {
		return err
	}
	if err := r.takeNamed(r.req.Alone, false); err != nil {
		return err
	}
	if err := r.meetAll(); err != nil {
		return err
	}
	needs, err := dependency.Parse(r.req.Needs)
	if err != nil {
		return err
	}
	for _, relation := range needs.Relations {
		// Only the first choice is taken, or the pin of a package that the spec has dropped would bring that back.
		if !slices.ContainsFunc(relation.Possibilities, r.met) {
			by := &candidate{Package: lock.Package{Name: r.req.Set}}
			r.firm = append(r.firm, need{by: by, choices: relation.Possibilities[:1]})
		}
	}
	if err := r.meetAll(); err != nil {
		return err
	}
	for _, c := range r.installed {
		if other := r.conflict(c); other != nil {
			if r.noteReplacement() {
				return errAgain
			}
			return fmt.Errorf("the packages %s and %s conflict; remove the one that you added from packages, or what needs it",
				c.Name, other.Name)
		}
	}
	return nil
}

// noteReplacement adds to early a package that takes the place of another installed one, if one is left.
func (r *resolver) noteReplacement() bool {
	for _, c := range r.installed {
		replaces := func(other *candidate) bool {
			return c.conflictsWith(other) && c.satisfies(dependency.Possibility{Name: other.Name})
		}
		if slices.ContainsFunc(r.installed, replaces) && !slices.Contains(r.early, c.Name) {
			r.early = append(r.early, c.Name)
			return true
		}
	}
	return false
}

// conflict returns an installed package that c cannot stand beside, or nil.
func (r *resolver) conflict(c *candidate) *candidate {
	if i := slices.IndexFunc(r.installed, c.conflictsWith); i >= 0 {
		return r.installed[i]
	}
	return nil
}

func (r *resolver) meetAll() error {
	for len(r.firm)+len(r.open) > 0 {
		queue := &r.firm
		if len(r.firm) == 0 {
			queue = &r.open
		}
		n := (*queue)[0]
		*queue = (*queue)[1:]
		if err := r.meet(n); err != nil {
			return err
		}
	}
	return nil
}

func (r *resolver) takeNamed(words []string, withDependencies bool) error {
	all := slices.Concat(r.req.Packages, r.req.Alone)
	for _, word := range slices.Sorted(slices.Values(words)) {
		name, suite, _ := strings.Cut(word, "/")
		if suite != "" && suite != "backports" && suite != backports {
			return fmt.Errorf("package %q: only \"/backports\" may follow a package's name", word)
		}
		backported := slices.Contains(all, name+"/backports") || slices.Contains(all, name+"/"+backports)
		c, err := r.named(name, backported)
		if err != nil {
			return err
		}
		if r.chosen[c.Name] == nil {
			r.take(c, withDependencies)
		}
	}
	return nil
}

// named finds the package that a request names.
func (r *resolver) named(name string, backported bool) (*candidate, error) {
	versions, err := r.versions(name, func(c *candidate) bool { return c.isBackport() == backported })
	switch {
	case err != nil:
		return nil, err
	case len(versions) > 0:
		return versions[0], nil
	case r.index == nil:
		return nil, errNotPinned
	case len(r.demands[name]) > 0:
		return nil, fmt.Errorf("another package needs %s, which the one named does not meet; try %q",
			r.demands[name][0], name+"/backports")
	case backported && len(r.index.byName[name]) > 0:
		return nil, fmt.Errorf("%s has no package %q for %s; leave out \"/backports\"", backports, name, r.req.Arch)
	case len(r.index.byName[name]) > 0:
		return nil, fmt.Errorf("package %q is only in %s; write %q", name, backports, name+"/backports")
	}
	if providers := slices.Compact(slices.Sorted(slices.Values(r.index.providers[name]))); len(providers) > 0 {
		return nil, fmt.Errorf("%q is a virtual package; name one that provides it: %s",
			name, strings.Join(providers[:min(len(providers), 8)], ", "))
	}
	known := slices.Sorted(maps.Keys(r.index.byName))
	return nil, fmt.Errorf("there is no package %q in Debian 13 for %s%s", name, r.req.Arch, diag.Suggest(name, known))
}

func (r *resolver) take(c *candidate, withDependencies bool) {
	r.chosen[c.Name] = c
	r.offered[c.Name] = append(r.offered[c.Name], c)
	for _, provided := range c.provides {
		r.offered[provided.Name] = append(r.offered[provided.Name], c)
	}
	if withDependencies {
		r.installed = append(r.installed, c)
		r.queue(c, c.depends)
	}
}

func (r *resolver) queue(by *candidate, depends []dependency.Relation) {
	for _, relation := range depends {
		n := need{by: by, choices: relation.Possibilities}
		if len(n.choices) == 1 {
			r.firm = append(r.firm, n)
		} else {
			r.open = append(r.open, n)
		}
	}
}

func (r *resolver) met(want dependency.Possibility) bool {
	return slices.Contains(r.req.Skip, want.Name) ||
		slices.ContainsFunc(r.offered[want.Name], func(c *candidate) bool { return c.satisfies(want) })
}

func (r *resolver) meet(n need) error {
	if slices.ContainsFunc(n.choices, r.met) {
		return nil
	}
	// A choice that conflicts is the last resort, and then run names both sides.
	for _, mayConflict := range []bool{false, true} {
		for _, want := range n.choices {
			c, err := r.best(want, n.by, mayConflict)
			switch {
			case err != nil:
				return err
			case c == nil:
				continue
			case c.Name != want.Name && !n.deferred:
				n.deferred = true
				r.open = append(r.open, n)
			case r.chosen[c.Name] != nil:
				r.demands[c.Name] = append(r.demands[c.Name], want)
				return errAgain
			default:
				r.take(c, true)
			}
			return nil
		}
		if r.index == nil {
			break // the index may have a better choice
		}
	}
	return r.unmet(n)
}

func (r *resolver) unmet(n need) error {
	if r.index == nil {
		return errNotPinned
	}
	wanted := dependency.Relation{Possibilities: n.choices}.String()
	for _, want := range n.choices {
		if pin, ok := r.pinned[want.Name]; ok {
			return fmt.Errorf("package %s needs %s, but kiln.lock pins %s at %s; delete the pins of %q to take new versions",
				n.by.Name, wanted, pin.Name, pin.Version, r.req.Set)
		}
	}
	return fmt.Errorf("package %s needs %s, which Debian 13 cannot supply for %s beside the other packages",
		n.by.Name, wanted, r.req.Arch)
}

// best returns the package to take for a dependency, or nil. Only a backport may draw in another.
func (r *resolver) best(want dependency.Possibility, by *candidate, mayConflict bool) (*candidate, error) {
	fits := func(c *candidate) bool {
		drawnIn := by.isBackport() || len(r.demands[c.Name]) > 0 || c == r.pinned[c.Name]
		return c.satisfies(want) && (drawnIn || !c.isBackport()) && (mayConflict || r.conflict(c) == nil)
	}
	found, err := r.versions(want.Name, fits)
	if err != nil || len(found) > 0 {
		return cmp.Or(found...), err
	}
	for _, name := range r.providers(want.Name) {
		if slices.Contains(r.req.Skip, name) {
			continue
		}
		versions, err := r.versions(name, fits)
		if err != nil {
			return nil, err
		}
		found = append(found, versions[:min(len(versions), 1)]...)
	}
	slices.SortStableFunc(found, func(a, b *candidate) int { return cmp.Compare(a.rank(), b.rank()) })
	return cmp.Or(found...), nil
}
