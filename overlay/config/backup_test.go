package config

import (
	"strings"
	"testing"

	"kiln/internal/backup"
	"kiln/overlay/config/plan"
)

func TestBackupSchedule(t *testing.T) {
	const key = "age1zvkyg2lqzraa2lnjvqej32nkuu0ues2s82hzrye869xeexvn73equnujwj"
	for text, want := range map[string][2]string{
		"backup:":                                   {"", ""},
		"backup: false":                             {`"off":true`, ""},
		"backup: {enabled: no}":                     {`"off":true`, ""},
		"Backup: {Every: 2 D, keep: , dir: }":       {`"hours":48,"keep":5,"dir":"/var/lib/kiln/backups"`, ""},
		"backup: {keep: 9}|backup: {dir: /mnt/a/}":  {`"hours":12,"keep":9,"dir":"/mnt/a"`, ""},
		"backup: {recipients: " + key + "}":         {`"recipients":["` + key + `"]`, ""},
		"backup: {every: 90m}":                      {`"hours":12`, "whole hours"},
		"backup: {keep: 0}":                         {`"keep":5`, "from 1 to 1000"},
		"backup: {dir: /tmp/a}":                     {`/var/lib/kiln/backups`, "must lie on a disk"},
		"backup: {recipients: [AGE-SECRET-KEY-1X]}": {`"off":false`, "is not a public key"},
	} {
		var sources []plan.Source
		for part := range strings.SplitSeq(text, "|") {
			sources = append(sources, plan.Source{Name: "config.yaml", Data: []byte(part)})
		}
		p, got := Translate(sources, nil), ""
		for _, file := range p.Files {
			if file.Path == backup.ScheduleFile {
				got += string(file.Content)
			}
		}
		said := p.Diagnostics.String()
		if !strings.Contains(got, want[0]) || (got == "") != (want[0] == "") || p.K3sWaits() ||
			!strings.Contains(said, want[1]) || (p.Diagnostics.Err() == nil) != (want[1] == "") ||
			strings.Contains(said, "KEY-1X") {
			t.Errorf("%q gives %s and %q", text, got, said)
		}
	}
}
