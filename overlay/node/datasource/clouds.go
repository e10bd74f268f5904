package datasource

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/yamldoc"
	"kiln/overlay/config/plan"
)

// linkLocal is where all five clouds serve metadata.
const linkLocal = "http://169.254.169.254"

// cloud is a provider with a metadata service.
type cloud struct {
	name   string
	detect func(dmi func(name string) string) bool
	read   func(*service) files
}

var clouds = []cloud{
	{"aws", isAWS, readAWS},
	{"digitalocean", func(dmi func(string) string) bool { return dmi("sys_vendor") == "DigitalOcean" }, readDigitalOcean},
	{"gcp", isGCP, readGCP},
	{"hetzner", func(dmi func(string) string) bool { return dmi("sys_vendor") == "Hetzner" }, readHetzner},
	{"openstack", isOpenStack, func(s *service) files { f, _ := readOpenStack(&s.reader); return f }},
}

// service is a conversation with a metadata service.
type service struct {
	reader
	// These go with every request.
	method string
	header http.Header
}

func (l *loader) readCloud(ctx context.Context, c cloud) ([]plan.Source, error) {
	base := l.MetadataURL
	if base == "" && l.Root == "" {
		base = linkLocal
	}
	s := &service{method: http.MethodGet, header: http.Header{}}
	s.get = func(name string) ([]byte, error) {
		if !l.Network || base == "" {
			return nil, errOffline
		}
		return request{s.method, base + "/" + name, name, s.header}.send(ctx, direct)
	}
	f := c.read(s)
	if s.err != nil {
		return nil, fmt.Errorf("cannot read the metadata service of %s: %w", c.name, s.err)
	}
	return f.sources(c.name + "/"), nil
}

// isAWS knows Nitro instances by their vendor, and Xen ones by a UUID that is also their serial number.
func isAWS(dmi func(string) string) bool {
	uuid := strings.ToLower(dmi("product_uuid"))
	return dmi("sys_vendor") == "Amazon EC2" ||
		strings.HasPrefix(uuid, "ec2") && strings.EqualFold(uuid, dmi("product_serial"))
}

var awsKeyIndex = regexp.MustCompile(`(?m)^(\d{1,2})=`)

func readAWS(s *service) files {
	s.method = http.MethodPut
	s.header.Set("X-aws-ec2-metadata-token-ttl-seconds", "300")
	token := trimmed(s.required("latest/api/token"))
	s.method, s.header = http.MethodGet, http.Header{}
	s.header.Set("X-aws-ec2-metadata-token", token)

	m := metaData{InstanceID: trimmed(s.required("latest/meta-data/instance-id"))}
	// With several search domains the answer holds them all, after spaces.
	m.Hostname, _, _ = strings.Cut(trimmed(s.optional("latest/meta-data/local-hostname")), " ")
	const keys = "latest/meta-data/public-keys/"
	for _, match := range awsKeyIndex.FindAllStringSubmatch(string(s.optional(keys)), 100) {
		m.Keys = append(m.Keys, lines(string(s.required(keys+match[1]+"/openssh-key")))...)
	}
	return files{meta: encode(m), user: s.optional("latest/user-data"), instance: readAWSInstance(s)}
}

// awsUnread are the folders that hold credentials, that change all the time, or that have been read.
var awsUnread = []string{
	"iam/", "identity-credentials/", "events/", "metrics/", "spot/", "managed-ssh-keys/", "public-keys/",
}

const maxAWSRequests = 500

func readAWSInstance(s *service) *instanceData {
	requests := 0
	var crawl func(dir string) object
	crawl = func(dir string) object {
		found := object{}
		for _, name := range lines(string(s.optional(dir))) {
			if requests++; requests > maxAWSRequests || slices.Contains(awsUnread, name) {
				continue
			}
			if folder, ok := strings.CutSuffix(name, "/"); ok {
				found[folder] = crawl(dir + url.PathEscape(folder) + "/")
			} else if text := s.optional(dir + url.PathEscape(name)); len(lines(string(text))) > 1 {
				found[name] = lines(string(text))
			} else if text != nil {
				found[name] = trimmed(text)
			}
		}
		return found
	}
	meta := crawl("latest/meta-data/")
	placement, _ := meta["placement"].(object)
	region, _ := placement["region"].(string)
	zone, _ := placement["availability-zone"].(string)
	data := newInstanceData("aws", cmp.Or(region, zone[:max(len(zone)-1, 0)]), zone, meta)
	data.V1.Platform = "ec2"
	var identity object
	if s.decode(s.optional, "latest/dynamic/instance-identity/document", &identity) {
		data.DS["dynamic"] = object{"instance-identity": object{"document": identity}}
	}
	return data
}

func isGCP(dmi func(string) string) bool {
	return dmi("product_name") == "Google Compute Engine" || strings.HasPrefix(dmi("product_serial"), "GoogleCloud-")
}

func readGCP(s *service) files {
	const v1 = "computeMetadata/v1/"
	s.header.Set("Metadata-Flavor", "Google")
	m := metaData{InstanceID: trimmed(s.required(v1 + "instance/id"))}
	m.Hostname = trimmed(s.required(v1 + "instance/hostname"))
	zonePath := s.optional(v1 + "instance/zone")
	var instance, project map[string]string
	s.decode(s.required, v1+"instance/attributes/?recursive=true", &instance)
	s.decode(s.required, v1+"project/attributes/?recursive=true", &project)
	keys := instance["ssh-keys"] + "\n" + instance["sshKeys"]
	if !strings.EqualFold(instance["block-project-ssh-keys"], "true") && instance["sshKeys"] == "" {
		keys += "\n" + project["ssh-keys"] + "\n" + project["sshKeys"]
	}
	for _, line := range lines(keys) {
		// A key that expires would outlive its date in the kept copy.
		if !strings.Contains(line, `"expireOn"`) {
			m.NamedKeys = append(m.NamedKeys, line)
		}
	}
	user := []byte(instance["user-data"])
	if instance["user-data-encoding"] == "base64" {
		var err error
		if user, err = base64.StdEncoding.DecodeString(instance["user-data"]); err != nil {
			s.fail(errors.New("user-data is not base64, though user-data-encoding says so"))
		}
	}
	delete(instance, "user-data")
	// The answer is projects/NUMBER/zones/REGION-LETTER.
	zone := trimmed(zonePath[bytes.LastIndexByte(zonePath, '/')+1:])
	all := object{"availability-zone": zone, "instance-data": instance, "project-data": project}
	region := zone[:max(strings.LastIndex(zone, "-"), 0)]
	return files{meta: encode(m), user: user, instance: newInstanceData("gce", region, zone, all)}
}

func readHetzner(s *service) files {
	var meta struct {
		InstanceID string    `yaml:"instance-id"`
		Hostname   string    `yaml:"hostname"`
		Keys       []string  `yaml:"public-keys"`
		Network    yaml.Node `yaml:"network-config"`
		Vendor     string    `yaml:"vendor_data"`
		Region     string    `yaml:"region"`
		Zone       string    `yaml:"availability-zone"`
	}
	roots, err := yamldoc.Parse("metadata", s.required("hetzner/v1/metadata"))
	if err != nil || len(roots) != 1 || roots[0].Decode(&meta) != nil || meta.InstanceID == "" {
		s.fail(errors.New("metadata is not the YAML that was expected"))
	}
	m := metaData{InstanceID: meta.InstanceID, Hostname: meta.Hostname, Keys: lines(strings.Join(meta.Keys, "\n"))}
	var networks any
	private := s.optional("hetzner/v1/metadata/private-networks")
	if roots, err := yamldoc.Parse("private-networks", private); err == nil && len(roots) == 1 {
		_ = roots[0].Decode(&networks) // A template that needs them says that they are missing.
	}
	instance := newInstanceData("hetzner", meta.Region, meta.Zone, object{"private-networks": networks})
	f := files{meta: encode(m), vendor: []byte(meta.Vendor), user: s.optional("hetzner/v1/userdata"), instance: instance}
	if meta.Network.Kind == yaml.MappingNode {
		f.network, err = yaml.Marshal(&meta.Network)
		s.fail(err)
	}
	// Hetzner's API takes only text, so gzip comes as base64. No config is valid base64 by chance.
	if decoded, err := base64.StdEncoding.DecodeString(string(f.user)); err == nil {
		f.user = decoded
	}
	return f
}

func readDigitalOcean(s *service) files {
	var meta struct {
		ID         json.Number `json:"droplet_id"`
		Hostname   string      `json:"hostname"`
		Keys       []string    `json:"public_keys"`
		Vendor     string      `json:"vendor_data"`
		User       string      `json:"user_data"`
		Region     string      `json:"region"`
		Interfaces object      `json:"interfaces"`
	}
	if s.decode(s.required, "metadata/v1.json", &meta) && meta.ID == "" {
		s.fail(errors.New("metadata/v1.json names no droplet"))
	}
	m := metaData{InstanceID: meta.ID.String(), Hostname: meta.Hostname, Keys: lines(strings.Join(meta.Keys, "\n"))}
	// cloud-init takes DigitalOcean's region for a zone.
	instance := newInstanceData("digitalocean", "", meta.Region, object{"availability_zone": meta.Region,
		"interfaces": meta.Interfaces})
	return files{meta: encode(m), vendor: []byte(meta.Vendor), user: []byte(meta.User), instance: instance}
}

func trimmed(answer []byte) string { return string(bytes.TrimSpace(answer)) }

// lines returns the lines that are not blank.
func lines(text string) []string {
	var result []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			result = append(result, line)
		}
	}
	return result
}
