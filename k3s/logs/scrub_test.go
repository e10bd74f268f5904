package logs

import "testing"

func TestScrubber(t *testing.T) {
	scrub := Scrubber([]string{"", "hunter", "hunter2"})
	got := scrub(`login hunter2 at https://me:pw@proxy k3os.token=abc k3os.password="a b" quiet`)
	if want := `login *** at https://***proxy k3os.token=*** k3os.password=*** quiet`; got != want {
		t.Errorf("got %s", got)
	}
}
