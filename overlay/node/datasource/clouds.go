package datasource

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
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
	read   func(*service) (files, error)
}

var clouds = []cloud{
	{"aws", isAWS, readAWS},
	{"digitalocean", func(dmi func(string) string) bool { return dmi("sys_vendor") == "DigitalOcean" }, readDigitalOcean},
	{"gcp", isGCP, readGCP},
	{"hetzner", func(dmi func(string) string) bool { return dmi("sys_vendor") == "Hetzner" }, readHetzner},
	{"openstack", isOpenStack, func(s *service) (files, error) { f, _, err := readOpenStack(s.get); return f, err }},
}

// service is a conversation with a metadata service.
type service struct {
	send func(method, name string) ([]byte, error)
	// header goes with every request.
	header http.Header
	get    getter
}

func (l *loader) readCloud(ctx context.Context, c cloud) ([]plan.Source, error) {
	base := l.MetadataURL
	if base == "" && l.Root == "" {
		base = linkLocal
	}
	s := &service{header: http.Header{}}
	s.send = func(method, name string) ([]byte, error) {
		if !l.Network || base == "" {
			return nil, errOffline
		}
		return request{method, base + "/" + name, name, s.header}.send(ctx, direct)
	}
	s.get = func(name string) ([]byte, error) { return s.send(http.MethodGet, name) }
	f, err := c.read(s)
	if err != nil {
		return nil, fmt.Errorf("cannot read the metadata service of %s: %w", c.name, err)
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

func readAWS(s *service) (files, error) {
	s.header.Set("X-aws-ec2-metadata-token-ttl-seconds", "300")
	token, err := s.send(http.MethodPut, "latest/api/token")
	if err != nil {
		return files{}, err
	}
	clear(s.header)
	s.header.Set("X-aws-ec2-metadata-token", strings.TrimSpace(string(token)))

	id, err := s.get("latest/meta-data/instance-id")
	if err != nil {
		return files{}, err
	}
	hostname, hostnameErr := s.get.optional("latest/meta-data/local-hostname")
	index, indexErr := s.get.optional("latest/meta-data/public-keys/")
	user, userErr := s.get.optional("latest/user-data")
	if err := cmp.Or(hostnameErr, indexErr, userErr); err != nil {
		return files{}, err
	}
	m := metaData{InstanceID: strings.TrimSpace(string(id))}
	// With several search domains the answer holds them all, after spaces.
	m.Hostname, _, _ = strings.Cut(strings.TrimSpace(string(hostname)), " ")
	for _, match := range awsKeyIndex.FindAllStringSubmatch(string(index), 100) {
		key, err := s.get("latest/meta-data/public-keys/" + match[1] + "/openssh-key")
		if err != nil {
			return files{}, err
		}
		m.Keys = append(m.Keys, lines(string(key))...)
	}
	instance, err := readAWSInstance(s)
	return files{meta: m.bytes(), user: user, instance: instance}, err
}

// awsUnread are the folders that hold credentials, that change all the time, or that have been read.
var awsUnread = []string{
	"iam/", "identity-credentials/", "events/", "metrics/", "spot/", "managed-ssh-keys/", "public-keys/",
}

const maxAWSRequests = 500

func readAWSInstance(s *service) (*instanceData, error) {
	requests := 0
	var crawl func(dir string) (object, error)
	crawl = func(dir string) (object, error) {
		listing, err := s.get.optional(dir)
		found := object{}
		for _, name := range lines(string(listing)) {
			if requests++; err != nil || requests > maxAWSRequests || slices.Contains(awsUnread, name) {
				continue
			}
			if folder, ok := strings.CutSuffix(name, "/"); ok {
				found[folder], err = crawl(dir + url.PathEscape(folder) + "/")
				continue
			}
			var text []byte
			if text, err = s.get.optional(dir + url.PathEscape(name)); len(lines(string(text))) > 1 {
				found[name] = lines(string(text))
			} else if text != nil {
				found[name] = strings.TrimSpace(string(text))
			}
		}
		return found, err
	}
	meta, err := crawl("latest/meta-data/")
	if err != nil {
		return nil, err
	}
	placement, _ := meta["placement"].(object)
	region, _ := placement["region"].(string)
	zone, _ := placement["availability-zone"].(string)
	data := newInstanceData("aws", cmp.Or(region, zone[:max(len(zone)-1, 0)]), zone, meta)
	data.V1.Platform = "ec2"
	var identity object
	if err = s.get.decode("latest/dynamic/instance-identity/document", &identity); errors.Is(err, fs.ErrNotExist) {
		return data, nil
	}
	data.DS["dynamic"] = object{"instance-identity": object{"document": identity}}
	return data, err
}

func isGCP(dmi func(string) string) bool {
	return dmi("product_name") == "Google Compute Engine" || strings.HasPrefix(dmi("product_serial"), "GoogleCloud-")
}

func readGCP(s *service) (files, error) {
	const v1 = "computeMetadata/v1/"
	s.header.Set("Metadata-Flavor", "Google")
	id, err := s.get(v1 + "instance/id")
	if err != nil {
		return files{}, err
	}
	var instance, project map[string]string
	hostname, err := s.get(v1 + "instance/hostname")
	zonePath, zoneErr := s.get.optional(v1 + "instance/zone")
	if err := cmp.Or(err, zoneErr,
		s.get.decode(v1+"instance/attributes/?recursive=true", &instance),
		s.get.decode(v1+"project/attributes/?recursive=true", &project),
	); err != nil {
		return files{}, err
	}
	keys := instance["ssh-keys"] + "\n" + instance["sshKeys"]
	if !strings.EqualFold(instance["block-project-ssh-keys"], "true") && instance["sshKeys"] == "" {
		keys += "\n" + project["ssh-keys"] + "\n" + project["sshKeys"]
	}
	m := metaData{InstanceID: strings.TrimSpace(string(id)), Hostname: strings.TrimSpace(string(hostname))}
	for _, line := range lines(keys) {
		// A key that expires would outlive its date in the kept copy.
		if !strings.Contains(line, `"expireOn"`) {
			m.NamedKeys = append(m.NamedKeys, line)
		}
	}
	user := []byte(instance["user-data"])
	if instance["user-data-encoding"] == "base64" {
		if user, err = base64.StdEncoding.DecodeString(instance["user-data"]); err != nil {
			return files{}, errors.New("user-data is not base64, though user-data-encoding says so")
		}
	}
	delete(instance, "user-data")
	// The answer is projects/NUMBER/zones/REGION-LETTER.
	zone := strings.TrimSpace(string(zonePath[bytes.LastIndexByte(zonePath, '/')+1:]))
	all := object{"availability-zone": zone, "instance-data": instance, "project-data": project}
	region := zone[:max(strings.LastIndex(zone, "-"), 0)]
	return files{meta: m.bytes(), user: user, instance: newInstanceData("gce", region, zone, all)}, nil
}

func readHetzner(s *service) (files, error) {
	text, err := s.get("hetzner/v1/metadata")
	if err != nil {
		return files{}, err
	}
	var meta struct {
		InstanceID string    `yaml:"instance-id"`
		Hostname   string    `yaml:"hostname"`
		Keys       []string  `yaml:"public-keys"`
		Network    yaml.Node `yaml:"network-config"`
		Vendor     string    `yaml:"vendor_data"`
		Region     string    `yaml:"region"`
		Zone       string    `yaml:"availability-zone"`
	}
	roots, err := yamldoc.Parse("metadata", text)
	if err != nil || len(roots) != 1 || roots[0].Decode(&meta) != nil || meta.InstanceID == "" {
		return files{}, errors.New("metadata is not the YAML that was expected")
	}
	m := metaData{InstanceID: meta.InstanceID, Hostname: meta.Hostname, Keys: lines(strings.Join(meta.Keys, "\n"))}
	var networks any
	private, err := s.get.optional("hetzner/v1/metadata/private-networks")
	if err != nil {
		return files{}, err
	}
	if roots, err := yamldoc.Parse("private-networks", private); err == nil && len(roots) == 1 {
		_ = roots[0].Decode(&networks) // A template that needs them says that they are missing.
	}
	instance := newInstanceData("hetzner", meta.Region, meta.Zone, object{"private-networks": networks})
	f := files{meta: m.bytes(), vendor: []byte(meta.Vendor), instance: instance}
	if meta.Network.Kind == yaml.MappingNode {
		if f.network, err = yaml.Marshal(&meta.Network); err != nil {
			return files{}, err
		}
	}
	f.user, err = s.get.optional("hetzner/v1/userdata")
	// Hetzner's API takes only text, so gzip comes as base64. No config is valid base64 by chance.
	if decoded, err := base64.StdEncoding.DecodeString(string(f.user)); err == nil {
		f.user = decoded
	}
	return f, err
}

func readDigitalOcean(s *service) (files, error) {
	var meta struct {
		ID         json.Number `json:"droplet_id"`
		Hostname   string      `json:"hostname"`
		Keys       []string    `json:"public_keys"`
		Vendor     string      `json:"vendor_data"`
		User       string      `json:"user_data"`
		Region     string      `json:"region"`
		Interfaces object      `json:"interfaces"`
	}
	if err := s.get.decode("metadata/v1.json", &meta); err != nil {
		return files{}, err
	}
	if meta.ID == "" {
		return files{}, errors.New("metadata/v1.json names no droplet")
	}
	m := metaData{InstanceID: meta.ID.String(), Hostname: meta.Hostname, Keys: lines(strings.Join(meta.Keys, "\n"))}
	// cloud-init takes DigitalOcean's region for a zone.
	instance := newInstanceData("digitalocean", "", meta.Region, object{"availability_zone": meta.Region,
		"interfaces": meta.Interfaces})
	return files{meta: m.bytes(), vendor: []byte(meta.Vendor), user: []byte(meta.User), instance: instance}, nil
}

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
