package kube

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v3"
)

// kubeconfig is the part of the format that k3s writes: one cluster, and one user with a certificate.
type kubeconfig struct {
	Clusters []struct {
		Cluster struct {
			Server string `yaml:"server"`
			CAFile string `yaml:"certificate-authority"`
			CAData string `yaml:"certificate-authority-data"`
		} `yaml:"cluster"`
	} `yaml:"clusters"`
	Users []struct {
		User struct {
			CertFile string `yaml:"client-certificate"`
			CertData string `yaml:"client-certificate-data"`
			KeyFile  string `yaml:"client-key"`
			KeyData  string `yaml:"client-key-data"`
		} `yaml:"user"`
	} `yaml:"users"`
}

func parseConfig(path string, data []byte) (server string, config *tls.Config, err error) {
	var file kubeconfig
	// The parser's message may quote a key, so it is not passed on.
	if yaml.Unmarshal(data, &file) != nil || len(file.Clusters) != 1 || len(file.Users) != 1 {
		return "", nil, fmt.Errorf("%s is not a kubeconfig with one cluster and one user", path)
	}
	cluster, user, dir := file.Clusters[0].Cluster, file.Users[0].User, filepath.Dir(path)
	ca, caErr := readPEM(dir, cluster.CAFile, cluster.CAData)
	cert, certErr := readPEM(dir, user.CertFile, user.CertData)
	key, keyErr := readPEM(dir, user.KeyFile, user.KeyData)
	if err := errors.Join(caErr, certErr, keyErr); err != nil {
		return "", nil, fmt.Errorf("cannot read the credentials of %s: %w", path, err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return "", nil, fmt.Errorf("cannot use the client certificate of %s: %w", path, err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return "", nil, fmt.Errorf("%s names no certificate authority", path)
	}
	config = &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	return cluster.Server, config, nil
}

func readPEM(dir, file, data string) ([]byte, error) {
	if file == "" {
		return base64.StdEncoding.DecodeString(data)
	}
	if !filepath.IsAbs(file) {
		file = filepath.Join(dir, file)
	}
	return os.ReadFile(file)
}
