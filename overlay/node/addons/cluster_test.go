package addons

import (
	"testing"
	"time"
)

func TestLastFailures(t *testing.T) {
	now := time.Now()
	ago := func(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }
	outcome := func(reason string, age int) event {
		e := event{Reason: reason, Message: `Applying manifest at "/a.yaml" failed: cause`, Last: ago(age)}
		e.Object.Name = "a"
		return e
	}
	failed := func(age int) event { return outcome("ApplyManifestFailed", age) }
	retried := []event{outcome("ApplyingManifest", 1), outcome("ParseManifestFailed", 15)}
	for name, test := range map[string]struct {
		events  []event
		changed int
		want    string
	}{
		"the first try failed":       {[]event{failed(5)}, 5, "cause"},
		"another try has begun":      {retried, 99, "cause"},
		"it succeeded since":         {[]event{outcome("AppliedManifest", 5), failed(20)}, 99, ""},
		"it succeeded with no event": {[]event{failed(20)}, 5, ""},
		"it was not repeated":        {[]event{failed(900)}, 9999, ""},
	} {
		addons := map[string]addon{"a": {addonMeta: addonMeta{Writes: []lastWrite{{ago(test.changed)}}}}}
		if got := lastFailures(test.events, addons, now)["a"]; got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
