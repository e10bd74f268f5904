package k3s

import (
	"errors"
	"io/fs"
	"os"
	"slices"
)

// WouldStartEtcd reports whether a k3s on this config would make a new etcd cluster with nothing in it, on the
// node whose root is at root. One that has SQLite's file moves that into etcd.
func (c *Config) WouldStartEtcd(root string) bool {
	exists := func(path string) bool {
		_, err := os.Stat(root + path)
		return !errors.Is(err, fs.ErrNotExist)
	}
	data := []string{c.EtcdMemberDir() + "/wal", c.DatastoreDir() + "/state.db"}
	return c.Datastore() == Etcd && !c.Joins() && !slices.ContainsFunc(data, exists)
}
