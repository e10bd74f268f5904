package datasource

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"kiln/internal/store"
	"kiln/internal/yamldoc"
	"kiln/overlay/config/plan"
)

// reader takes files from one drive, folder or server. After its first fault it asks for no more, so
// that err need only be checked at the end.
type reader struct {
	// get gives fs.ErrNotExist for a file that is not there.
	get func(name string) ([]byte, error)
	err error
}

func (r *reader) fail(err error) { r.err = cmp.Or(r.err, err) }

// required reads a file that must be there.
func (r *reader) required(name string) (data []byte) {
	if r.err == nil {
		data, r.err = r.get(name)
	}
	return data
}

// optional gives nil for a file that is missing.
func (r *reader) optional(name string) (data []byte) {
	if r.err == nil {
		data = r.required(name)
		r.err = store.UnlessMissing(r.err)
	}
	return data
}

// decode reads a JSON file, as required or optional, into each target, and reports whether it has. The
// library's message is left out, as it may quote the file.
func (r *reader) decode(read func(string) []byte, name string, targets ...any) bool {
	data := read(name)
	for _, target := range targets {
		if data != nil && json.Unmarshal(data, target) != nil {
			r.fail(fmt.Errorf("%s is not the JSON that was expected", name))
		}
	}
	return data != nil && r.err == nil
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

func encode(v any) []byte {
	data, _ := json.MarshalIndent(v, "", "  ") // Plain structs of text and numbers always encode.
	return data
}
