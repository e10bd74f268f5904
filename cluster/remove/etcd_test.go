package remove

import (
	"fmt"
	"strings"
	"testing"
)

func TestCheckQuorum(t *testing.T) {
	// A capital is a member that is up, and ? a learner. The first leaves.
	for members, want := range map[string]string{
		"ABC": "", "aBC": "", "AB": "", "?AB": "", "abCDE": "", "ABCDe": "",
		"ABc":   "would lose its quorum, with 1 of 2 members up; first bring back or remove c",
		"ABCde": "would lose its quorum", "ABc?": "would lose its quorum",
		"aB": "has no quorum", "abC": "has no quorum",
	} {
		var list []member
		for _, name := range strings.Split(members, "") {
			list = append(list, member{Name: name, IsLearner: name == "?", up: name == strings.ToUpper(name)})
		}
		err := checkQuorum(list, func(m member) bool { return m.Name == members[:1] })
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", members, err, want)
		}
	}
}
