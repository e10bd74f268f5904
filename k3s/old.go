package k3s

// These names go once their callers have moved to a Distribution.
const (
	Kubeconfig         = ConfigDir + "/k3s.yaml"
	NodeArgsAnnotation = "k3s.io/node-args"
)

func Components() []Component         { return K3s.Omitted(nil) }
func ComponentNames() []string        { return K3s.ComponentNames() }
func Omitted(in []string) []Component { return K3s.Omitted(in) }
func SettingNames() []string          { return K3s.SettingNames() }

func WithDefaults(in []string, flannel string) []string { return K3s.WithDefaults(in, flannel) }

func SharedSettings(args string, from, to ImageChoice) map[string]string {
	return K3s.SharedSettings(map[string]string{NodeArgsAnnotation: args}, from, to)
}
