package userdata

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"mime/quotedprintable"
	"net/textproto"
	"regexp"
	"strings"

	"kiln/overlay/config/draft"
	"kiln/overlay/config/plan"
)

const maxParts = 100

// MergeAppends matches the ways of merging by which lists add to earlier ones.
var MergeAppends = regexp.MustCompile(`\bappend\b`)

var (
	// mimeStart matches headers among which is one of MIME's, after the line that starts a mail in an mbox file.
	mimeStart = regexp.MustCompile(`(?i)^(\x{feff}?\s*(?:From .*\n)?)` +
		`(?:[\w-]+:.*\n(?:[ \t].*\n)*)*?(?:content-type|mime-version):`)
	boundaryForm = regexp.MustCompile(`(?i);\s*boundary\s*=\s*(?:"([^"]*)"|([^;\s]*))`)
	gzipType     = regexp.MustCompile(`^application/(x-)?(g(un)?zip|compress)`)

	errMIME = errors.New("is not a whole MIME message; check its boundary lines, " +
		"and that a blank line follows each set of headers")
	errJSONPatch = errors.New("is a JSON patch, which kiln does not apply; write the keys as a cloud-config")
)

// headersAt returns where the headers of a MIME message start, or -1. Like cloud-init, it looks at the first 4 KiB.
func headersAt(data []byte) int {
	if at := mimeStart.FindSubmatchIndex(data[:min(len(data), 4096)]); at != nil {
		return at[3]
	}
	return -1
}

func (r *Reader) readMIME(data []byte, depth int) {
	body := bufio.NewReader(bytes.NewReader(data[max(headersAt(data), 0):]))
	header, err := textproto.NewReader(body).ReadMIMEHeader()
	if err != nil {
		// The library's message quotes the line, which may hold a secret.
		r.Unreadable(errMIME)
		return
	}
	r.readEntity(header, body, depth)
}

func (r *Reader) readEntity(header textproto.MIMEHeader, body io.Reader, depth int) {
	contentType := header.Get("Content-Type")
	if depth > MaxWrapping {
		r.Unreadable(errMIME)
		return
	}
	if strings.HasPrefix(mediaType(contentType), "multipart/") {
		r.readParts(multipart.NewReader(body, boundaryOf(contentType)), depth)
		return
	}
	switch strings.ToLower(header.Get("Content-Transfer-Encoding")) {
	case "base64":
		body = base64.NewDecoder(base64.StdEncoding, body)
	case "quoted-printable":
		body = quotedprintable.NewReader(body)
	}
	data, err := io.ReadAll(body)
	if err != nil {
		r.Unreadable(errMIME)
		return
	}
	r.Part.Appends = MergeAppends.MatchString(header.Get("Merge-Type") + header.Get("X-Merge-Type"))
	r.readTyped(mediaType(contentType), data, depth)
}

// mediaType reads a Content-Type as Python does, which minds no fault in the parameters and takes a
// malformed type for plain text. Go's package mime refuses both.
func mediaType(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	if strings.Count(name, "/") != 1 {
		return "text/plain"
	}
	return strings.ToLower(strings.TrimSpace(name))
}

func boundaryOf(contentType string) string {
	if m := boundaryForm.FindStringSubmatch(contentType); m != nil {
		return m[1] + m[2]
	}
	return ""
}

// readTyped reads a part of a message or an archive.
func (r *Reader) readTyped(kind string, data []byte, depth int) {
	if gzipType.MatchString(kind) {
		kind = "application/gzip"
	}
	switch kind {
	case "text/x-shellscript", "text/x-shellscript-per-instance", "text/x-shellscript-per-once":
		// Tools give this type to parts of any form.
		if formMark.Match(data) || jinjaHeader.MatchString(draft.PlainText(data)) || includeStart.Match(data) {
			r.readUserData(data, depth)
		} else {
			r.Script(plan.PhaseRun, true, data)
		}
	case "text/x-shellscript-per-boot":
		r.Script(plan.PhaseRun, false, data)
	case "text/cloud-boothook":
		r.Script(plan.PhaseBoot, false, bytes.TrimPrefix(data, []byte("#cloud-boothook")))
	case "text/x-include-url", "text/x-include-once-url":
		r.readIncludes(draft.PlainText(data), depth+1)
	case "text/cloud-config-archive":
		r.readArchive(data, depth+1)
	case "text/cloud-config-jsonp":
		r.Unreadable(errJSONPatch)
	case "message/rfc822":
		r.readMIME(data, depth+1)
	case "text/cloud-config", "text/jinja2", "text/plain", "text/x-not-multipart",
		"text/yaml", "text/x-yaml", "application/yaml", "application/x-yaml",
		"application/gzip", "application/octet-stream":
		r.readUserData(data, depth)
	default:
		r.Warnf(r.Whole(), "a part of type %.60s is ignored; use text/cloud-config or text/x-shellscript", kind)
		r.Ignored(draft.PlainText(data))
	}
}

func (r *Reader) readParts(reader *multipart.Reader, depth int) {
	whole := r.Part
	for number := 1; ; number++ {
		r.Part = whole
		p, err := reader.NextRawPart()
		switch {
		case err == io.EOF && number > 1: //nolint:errorlint // A wrapped EOF means that the last boundary is missing.
			return
		case err != nil:
			r.Unreadable(errMIME)
			return
		case !r.startInner(fmt.Sprintf("%s#%d", whole.Layer.File, number)):
			return
		}
		r.readEntity(p.Header, p, depth+1)
	}
}

// startInner begins a part within another, unless there are too many.
func (r *Reader) startInner(name string) bool {
	if len(r.Parts) > maxParts {
		r.Unreadable(fmt.Errorf("has more than the limit of %d parts", maxParts))
		return false
	}
	r.StartPart(name)
	return true
}

// readArchive reads a #cloud-config-archive: a YAML list of parts, each as text or with a type.
func (r *Reader) readArchive(data []byte, depth int) {
	whole := r.Part
	roots, err := draft.Parse(whole.Layer.File, data)
	if err != nil {
		r.Unreadable(err)
	}
	for _, root := range roots {
		for i, item := range r.Root(whole.Layer.File, root).Items() {
			if r.Part = whole; !r.startInner(fmt.Sprintf("%s#%d", whole.Layer.File, i+1)) {
				return
			}
			content := item
			if item.IsMap() {
				content = item.Get("content")
			}
			if !content.IsScalar() {
				r.HoldK3s(item.At, "a part of an archive needs `content: |` and its text")
			} else if data, ok := r.Decode(content, item.Get("encoding")); ok {
				r.Part.Appends = MergeAppends.MatchString(item.Get("merge-type").Word())
				r.readTyped(mediaType(item.Get("type").Word()), data, depth)
			} else {
				r.Plan.K3s.Broken = true
			}
		}
	}
}
