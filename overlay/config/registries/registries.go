// Package registries defines k3s's registries.yaml, which the translator writes and an upgrade reads.
package registries

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// File is all of registries.yaml, by host.
type File struct {
	Mirrors map[Text]Mirror `yaml:"mirrors,omitempty"`
	Configs map[Text]Config `yaml:"configs,omitempty"`
}

// Mirror says where else a registry's images are, and under which names.
type Mirror struct {
	Endpoints []Text        `yaml:"endpoint,omitempty"`
	Rewrites  map[Text]Text `yaml:"rewrite,omitempty"`
}

// Config says how to connect to one host.
type Config struct {
	Auth Auth `yaml:"auth,omitempty"`
	TLS  TLS  `yaml:"tls,omitempty"`
}

// Auth is a login.
type Auth struct {
	Username      Text `yaml:"username,omitempty"`
	Password      Text `yaml:"password,omitempty"`
	Auth          Text `yaml:"auth,omitempty"`
	IdentityToken Text `yaml:"identity_token,omitempty"`
}

// TLS names a host's authority and the node's client certificate.
type TLS struct {
	CAFile     Text `yaml:"ca_file,omitempty"`
	CertFile   Text `yaml:"cert_file,omitempty"`
	KeyFile    Text `yaml:"key_file,omitempty"`
	SkipVerify bool `yaml:"insecure_skip_verify,omitempty"`
}

// Text is written in quotes, so that no YAML parser can take it for anything else.
type Text string

// MarshalYAML implements yaml.Marshaler.
func (t Text) MarshalYAML() (any, error) {
	text := strings.ToValidUTF8(string(t), "?")
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: text}, nil
}
