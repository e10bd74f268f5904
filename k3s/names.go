package k3s

import "kiln/k3s/flags"

// SettingNames returns the keys of k3s's config file that kiln knows.
func SettingNames() (names []string) {
	for _, f := range flags.All() {
		if f.K3s {
			names = append(names, f.Name)
		}
	}
	return names
}
