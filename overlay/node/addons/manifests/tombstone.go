package manifests

import (
	"errors"
	"path"
	"slices"

	"kiln/internal/store"
	"kiln/k3s"
)

const tombstone = marker + "# It is empty so that k3s deletes what it once held.\n"

// TombstoneSum is the checksum of an Addon whose objects k3s has deleted.
var TombstoneSum = store.Checksum([]byte(tombstone))

func tombstonePath(name string) string { return path.Join(tombstoneFolder, name+".yaml") }

// duePath is that of a tombstone which k3s does not see yet.
func duePath(name string) string { return path.Join(tombstoneFolder, name+".due") }

func isDue(rel string) bool { return path.Ext(rel) == ".due" }

// IsTombstone reports whether a path is that of a tombstone.
func IsTombstone(rel string) bool { return path.Dir(rel) == tombstoneFolder }

// IsDue reports whether Prepare has marked an Addon for removal.
func (l Listing) IsDue(name string) bool { return slices.ContainsFunc(l.Tombstones[name], isDue) }

// markDue takes a file away from k3s, if it is there, and leaves word that its objects are to go.
func (c Config) markDue(rel string, found Listing) error {
	if err := write(c.Path(duePath(k3s.AddonName(rel))), []byte(tombstone)); err != nil {
		return err
	}
	return c.takeAway(rel, found)
}

// OfferTombstone has k3s delete an Addon's objects.
func (c Config) OfferTombstone(name string, found Listing) error {
	rel := tombstonePath(name)
	if slices.Contains(found.skips, path.Base(rel)) {
		rel = tombstonePath(name + ".removed")
	}
	if err := c.Offer(rel, []byte(tombstone)); err != nil {
		return err
	}
	// k3s may delete the tombstone of a disabled file at any moment.
	return errors.Join(store.UnlessMissing(c.Touch(rel)), c.Withdraw(duePath(name)))
}

// ReleaseHolds shows k3s the users' files that no longer wait for a removal.
func (c Config) ReleaseHolds(found Listing) error {
	waits := func(rel string) bool { return isMarked(c.Path(duePath(k3s.AddonName(rel)))) }
	return c.Withdraw(slices.DeleteFunc(slices.Clone(found.holds), waits)...)
}
