package k3s

import "maps"

// Flags, for code that searches users' scripts for a command line or adds a word to Layer.Args.
const (
	ServerFlag           = "--server"
	TokenFlag            = "--token"
	EmbeddedRegistryFlag = "--embedded-registry"
)

// Member is a node's place in a cluster that kiln lays out. Empty fields are left to k3s.
type Member struct {
	// JoinURL is empty on the first server.
	JoinURL, Token string
	// Address and Interface are those by which the other nodes reach it.
	Address, Interface string
}

// Settings returns the keys and values that say so under a cloud-config's k3s.config.
func (m Member) Settings() map[string]string {
	settings := map[string]string{
		"server": m.JoinURL, "token": m.Token, "node-ip": m.Address, "flannel-iface": m.Interface,
	}
	maps.DeleteFunc(settings, func(_, value string) bool { return value == "" })
	return settings
}
