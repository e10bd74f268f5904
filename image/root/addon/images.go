package addon

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"kiln/image/spec"
	"kiln/internal/diag"
)

// imageUse is one mention of a container image.
type imageUse struct {
	name string
	at   diag.Pos
	// policy is the pull policy beside it, which is written at policyAt if at all.
	policy   string
	policyAt diag.Pos
	// guessed marks text that only looks like an image, such as an operator's argument.
	guessed bool
}

// injected stands where a webhook, such as Istio's, will put the image.
const injected = "auto"

// collectImages returns the images that an addon runs, and queues them for preloading.
func (r *renderer) collectImages(a spec.Addon, objects []object) []string {
	preload := a.Preload == nil || *a.Preload
	var names []string
	for _, o := range objects {
		for _, use := range findImages(o) {
			ref, err := name.ParseReference(use.name)
			switch {
			case use.guessed:
				if err == nil && preload {
					r.hints = append(r.hints, use)
				}
			case err != nil && preload:
				r.findings.Errorf(use.at, "%q is not the name of an image; "+
					"correct it, or set preload: false on addon %s", use.name, a.Name)
			case preload:
				r.preload(use, ref)
				fallthrough
			default:
				names = append(names, use.name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (r *renderer) preload(use imageUse, ref name.Reference) {
	if !lists(r.result.Images, use.name) {
		r.result.Images = append(r.result.Images, spec.Image{At: use.at, Name: use.name})
	}
	const remedy = "so nodes will pull it although it is preloaded; set imagePullPolicy: IfNotPresent"
	tag, _, _ := strings.Cut(use.name, "@")
	switch {
	case use.policy == "Always":
		r.findings.Warnf(use.policyAt, "%s has the pull policy Always, %s", use.name, remedy)
	case use.policy == "" && (ref.Identifier() == name.DefaultTag || strings.HasSuffix(tag, ":"+name.DefaultTag)):
		r.findings.Warnf(use.at, "%s has the tag latest and no pull policy, %s", use.name, remedy)
	}
}

// warnOfHints names the likely images that nothing preloads. They are not fetched, since a wrong
// guess would break the build.
func (r *renderer) warnOfHints() {
	known := slices.Concat(r.Listed, r.result.Images)
	for _, use := range r.hints {
		if !lists(known, use.name) {
			known = append(known, spec.Image{Name: use.name})
			r.findings.Warnf(use.at, "%s looks like an image that the addon starts by itself; "+
				"to preload it, list it under images", use.name)
		}
	}
}

func lists(images []spec.Image, image string) bool {
	full := fullName(image)
	return slices.ContainsFunc(images, func(other spec.Image) bool { return fullName(other.Name) == full })
}

func fullName(image string) string {
	if ref, err := name.ParseReference(image); err == nil {
		return ref.Name()
	}
	return image
}

// imageFinder walks one object. Pod templates sit at any depth, also in custom resources.
type imageFinder struct {
	object
	uses []imageUse
}

func findImages(o object) []imageUse {
	if o.Kind() == "CustomResourceDefinition" || o.Kind() == "Secret" {
		return nil
	}
	f := imageFinder{object: o}
	f.walk(o.Body, nil)
	return f.uses
}

func (f *imageFinder) walk(value any, path []any) {
	path = slices.Clip(path)
	switch value := value.(type) {
	case []any:
		previous := ""
		for i, item := range value {
			if text, ok := item.(string); ok {
				f.guessArgument(previous, text, append(path, i))
				previous = text
			}
			f.walk(item, append(path, i))
		}
	case map[string]any:
		f.visit(value, path)
		for _, key := range slices.Sorted(maps.Keys(value)) {
			f.walk(value[key], append(path, key))
		}
	}
}

func (f *imageFinder) visit(fields map[string]any, path []any) {
	text := func(key string) string {
		s, _ := fields[key].(string)
		return strings.TrimSpace(s)
	}
	add := func(imageKey, policyKey string) {
		if image := text(imageKey); image != "" && image != injected {
			f.uses = append(f.uses, imageUse{
				name: image, at: f.At(append(path, imageKey)...),
				policy: text(policyKey), policyAt: f.At(append(path, policyKey)...),
			})
		}
	}
	up := func(levels int) any {
		if levels > len(path) {
			return nil
		}
		return path[len(path)-levels]
	}
	switch {
	case up(2) == "containers" || up(2) == "initContainers" || up(2) == "ephemeralContainers":
		add("image", "imagePullPolicy")
	case up(3) == "volumes" && up(1) == "image":
		add("reference", "pullPolicy")
	case up(2) == "env":
		f.guess(text("name"), text("value"), append(path, "value"))
	default:
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			f.guess(key, text(key), append(path, key))
		}
	}
}

// guessArgument looks at --x-image=REF, and at REF after --x-image.
func (f *imageFinder) guessArgument(previous, argument string, path []any) {
	if flag, value, ok := strings.Cut(argument, "="); ok {
		f.guess(flag, value, path)
	} else if strings.HasPrefix(previous, "-") {
		f.guess(previous, argument, path)
	}
}

// likelyImage is a name with a slash, and a tag or a digest.
var likelyImage = regexp.MustCompile(`^[a-z0-9][-a-z0-9.]*(:\d+)?(/[-a-z0-9._]+)+` +
	`(:\w[-\w.]*(@sha256:[0-9a-f]{64})?|@sha256:[0-9a-f]{64})$`)

func (f *imageFinder) guess(label, value string, path []any) {
	if strings.Contains(strings.ToLower(label), "image") && likelyImage.MatchString(value) {
		f.uses = append(f.uses, imageUse{name: value, at: f.At(path...), guessed: true})
	}
}
