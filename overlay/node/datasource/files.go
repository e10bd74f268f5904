package datasource

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"kiln/internal/yamldoc"
	"kiln/overlay/config/plan"
)

// getter reads one file of a drive, folder or server. One that is not there gives fs.ErrNotExist.
type getter func(name string) ([]byte, error)

// optional reads a file that may be missing.
func (get getter) optional(name string) ([]byte, error) {
	data, err := get(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// decode reads a JSON file into each target. The library's message is left out, as it may quote the file.
func (get getter) decode(name string, targets ...any) error {
	data, err := get(name)
	for _, target := range targets {
		if err == nil && json.Unmarshal(data, target) != nil {
			return fmt.Errorf("%s is not the JSON that was expected", name)
		}
	}
	return err
}

// readAll reads up to the size that a config may have.
func readAll(name string, r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, yamldoc.MaxSize+1))
	if len(data) > yamldoc.MaxSize {
		return nil, tooLarge(name)
	}
	return data, err
}

func tooLarge(name string) error {
	return fmt.Errorf("%s is larger than the limit of %d MiB", name, yamldoc.MaxSize>>20)
}

func readFile(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readAll(name, f)
}

// files are what a data source gives.
type files struct {
	meta, network, vendor, vendor2, user []byte
	// instance goes with meta.
	instance *instanceData
}

// sources returns the parts that hold something. Empty user data still counts, as a source that was read.
func (f files) sources(prefix string) []plan.Source {
	var sources []plan.Source
	add := func(name string, kind plan.Kind, data []byte) {
		sources = append(sources, plan.Source{Name: prefix + name, Kind: kind, Data: append([]byte{}, data...)})
	}
	if len(f.meta) > 0 {
		add("meta-data", plan.MetaData, f.meta)
		if f.instance != nil {
			sources[0].Instance, _ = json.Marshal(f.instance) // It was decoded from JSON or text.
		}
	}
	if len(f.network) > 0 {
		add("network-config", plan.NetworkConfig, f.network)
	}
	if len(f.vendor) > 0 {
		add("vendor-data", plan.VendorData, f.vendor)
	}
	if len(f.vendor2) > 0 {
		add("vendor-data2", plan.VendorData, f.vendor2)
	}
	if len(f.user) > 0 || len(sources) == 0 {
		add("user-data", plan.Config, f.user)
	}
	return sources
}

// metaData is the part of cloud-init's meta-data that a node uses.
type metaData struct {
	InstanceID string   `json:"instance-id,omitempty"`
	Hostname   string   `json:"local-hostname,omitempty"`
	Keys       []string `json:"public-keys,omitempty"`
	// NamedKeys are GCP's, each after its user's name and a colon.
	NamedKeys []string `json:"public-keys-data,omitempty"`
	SeedFrom  string   `json:"seedfrom,omitempty"`
}

// instanceData is what a cloud tells templates beyond its metaData, as cloud-init lays it out.
type instanceData struct {
	V1 struct {
		Cloud    string `json:"cloud_name"`
		Platform string `json:"platform"`
		Region   string `json:"region,omitempty"`
		Zone     string `json:"availability_zone,omitempty"`
	} `json:"v1"`
	DS object `json:"ds"`
}

// object is JSON that only templates look into.
type object = map[string]any

func newInstanceData(cloud, region, zone string, meta object) *instanceData {
	data := &instanceData{DS: object{"meta_data": meta}}
	data.V1.Cloud, data.V1.Platform, data.V1.Region, data.V1.Zone = cloud, cloud, region, zone
	return data
}

func (m metaData) bytes() []byte { return encode(m) }

func encode(v any) []byte {
	data, _ := json.MarshalIndent(v, "", "  ") // Plain structs of text and numbers always encode.
	return data
}
