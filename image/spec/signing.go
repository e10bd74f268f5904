package spec

import (
	"cmp"
	"fmt"

	"kiln/internal/update"
	"kiln/internal/yamldoc"
)

// DefaultKey is the private key's file if the spec names none.
const DefaultKey = "kiln.key"

func (c *checker) signing() {
	s := &c.spec.Signing
	s.PrivateKey = cmp.Or(s.PrivateKey, DefaultKey).under(c.dir)
	for i := range s.PublicKeys {
		file, key := &s.PublicKeys[i], fmt.Sprintf("signing.publicKeys[%d]", i)
		if c.path(file, key); *file == "" || !file.exists() {
			continue
		}
		text, err := ReadKeyFile(string(*file))
		var keys []string
		if err == nil {
			keys, err = update.ParsePublicKeys(text)
		}
		if err != nil {
			c.errorf(key, "%v", err)
		}
		s.Trusted = append(s.Trusted, keys...)
	}
}

// ReadKeyFile reads a PEM file, however an editor has saved it.
func ReadKeyFile(file string) ([]byte, error) {
	data, err := yamldoc.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return yamldoc.Text(data)
}
