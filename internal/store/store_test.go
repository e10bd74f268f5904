package store

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLoadRefusesWhatItCannotTrust(t *testing.T) {
	path := filepath.Join(t.TempDir(), "record.json")
	for text, want := range map[string]string{
		`{"format":1,"data":7}`:   "<nil>",
		`{"format":2,"data":7}`:   "boot a newer image",
		`{"format":1,"data":"x"}`: "damaged",
		`{"format":1,"da`:         "damaged",
		`{}`:                      "damaged",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := Load(path, new(int)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestSaveLeavesANewerRecord(t *testing.T) {
	path := filepath.Join(t.TempDir(), "record.json")
	for text, stays := range map[string]bool{
		`{"format":2,"data":7}`:    true,
		`{"format":9,"other":[1]}`: true,
		`{"format":1,"data":7}`:    false,
		`{"format":1,"da`:          false,
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		err := Save(path, 8)
		if now, _ := os.ReadFile(path); (string(now) == text) != stays || (err != nil) != stays {
			t.Errorf("%s became %s, with the error %v", text, now, err)
		}
	}
}
