package debian

import (
	"cmp"
	"fmt"
	"slices"

	"pault.ag/go/debian/dependency"
	"pault.ag/go/debian/version"

	"kiln/image/spec/lock"
)

// priorities are those above "optional", highest first.
var priorities = []string{"required", "important", "standard"}

// candidate is a package with its relations parsed.
type candidate struct {
	lock.Package
	version             version.Version
	depends             []dependency.Relation
	provides, conflicts []dependency.Possibility
}

func newCandidate(p lock.Package) (*candidate, error) {
	v, versionErr := version.Parse(p.Version)
	depends, dependsErr := dependency.Parse(p.Depends)
	provides, providesErr := dependency.Parse(p.Provides)
	conflicts, conflictsErr := dependency.Parse(p.Conflicts)
	if err := cmp.Or(versionErr, dependsErr, providesErr, conflictsErr); err != nil {
		return nil, fmt.Errorf("cannot read the version and dependencies of package %s: %w", p.Name, err)
	}
	return &candidate{p, v, depends.Relations, provides.GetAllPossibilities(), conflicts.GetAllPossibilities()}, nil
}

func (c *candidate) isBackport() bool { return c.Suite == backports }

// rank orders the providers of a virtual package: stable ones first, then by priority.
func (c *candidate) rank() int {
	if c.isBackport() {
		return len(priorities) + 1
	}
	if i := slices.Index(priorities, c.Priority); i >= 0 {
		return i
	}
	return len(priorities)
}

// satisfies follows Debian's policy, by which only a versioned Provides meets a versioned dependency.
func (c *candidate) satisfies(want dependency.Possibility) bool {
	if c.Name == want.Name && (want.Version == nil || want.Version.SatisfiedBy(c.version)) {
		return true
	}
	return slices.ContainsFunc(c.provides, func(provided dependency.Possibility) bool {
		if provided.Name != want.Name || want.Version == nil || provided.Version == nil {
			return provided.Name == want.Name && want.Version == nil
		}
		v, err := version.Parse(provided.Version.Number)
		return err == nil && want.Version.SatisfiedBy(v)
	})
}

// conflictsWith holds whichever of the two declares it. A package may conflict with a name that it
// provides itself, and with packages of other architectures, of which a root has none.
func (c *candidate) conflictsWith(other *candidate) bool {
	declares := func(a, b *candidate) bool {
		return slices.ContainsFunc(a.conflicts, func(with dependency.Possibility) bool {
			return (with.Arch == nil || with.Arch.CPU == "any" || with.Arch.String() == b.Arch) && b.satisfies(with)
		})
	}
	return c.Name != other.Name && (declares(c, other) || declares(other, c))
}

// catalog is what a resolver may choose from.
type catalog struct {
	pinned map[string]*candidate
	index  *index
	// demands are, by package, the dependencies that its version has been found to have to meet.
	demands map[string][]dependency.Possibility
	// early are taken first, as each has been found to take the place of another that would be chosen before it.
	early []string
}

func newCatalog(pins []lock.Package, ix *index) (*catalog, error) {
	c := &catalog{pinned: map[string]*candidate{}, index: ix, demands: map[string][]dependency.Possibility{}}
	for _, pin := range pins {
		parsed, err := newCandidate(pin)
		if err != nil {
			return nil, fmt.Errorf("kiln.lock: %w", err)
		}
		c.pinned[pin.Name] = parsed
	}
	return c, nil
}

// versions returns a package's versions that fit, best first. A pin shuts out the others on its
// side, stable or backports, so that only asking for the other side replaces it.
func (c *catalog) versions(name string, fits func(*candidate) bool) ([]*candidate, error) {
	var all []*candidate
	pin := c.pinned[name]
	if c.index != nil {
		for _, o := range c.index.byName[name] {
			if pin != nil && pin.isBackport() == (o.from.suite == backports) {
				continue
			}
			parsed, err := o.candidate()
			if err != nil {
				return nil, err
			}
			all = append(all, parsed)
		}
	}
	slices.SortStableFunc(all, func(a, b *candidate) int {
		if a.isBackport() != b.isBackport() {
			return cmp.Compare(a.rank(), b.rank())
		}
		return version.Compare(b.version, a.version)
	})
	if pin != nil {
		all = slices.Insert(all, 0, pin)
	}
	return slices.DeleteFunc(all, func(v *candidate) bool {
		return !fits(v) || slices.ContainsFunc(c.demands[name], func(want dependency.Possibility) bool {
			return !v.satisfies(want)
		})
	}), nil
}

// providers returns, in order, the names of the packages that provide a virtual one.
func (c *catalog) providers(virtual string) []string {
	var names []string
	if c.index != nil {
		names = slices.Clone(c.index.providers[virtual])
	}
	for name, pin := range c.pinned {
		if slices.ContainsFunc(pin.provides, func(p dependency.Possibility) bool { return p.Name == virtual }) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
