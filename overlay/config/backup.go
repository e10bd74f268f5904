package config

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"kiln/internal/backup"
	"kiln/internal/layout"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

// readBackup takes a mapping, or true or false. What a source leaves out stays as earlier ones have it.
func (t *translator) readBackup(v value.Value) {
	if v.IsEmpty() {
		return
	}
	s := backup.DefaultSchedule()
	if i := slices.IndexFunc(t.Generated, func(f *draft.File) bool { return f.Path == backup.ScheduleFile }); i >= 0 {
		_ = json.Unmarshal(t.Generated[i].Content, &s) // it was written below
		t.Generated = slices.Delete(t.Generated, i, i+1)
	}
	if on, isBool := v.Truth(); isBool {
		s.Off = !on
	} else {
		v.Read(backupKeys(&s))
	}
	text, _ := json.Marshal(s) // it has only plain fields
	t.Generate(backup.ScheduleFile, append(text, '\n'), v.At)
}

func backupKeys(s *backup.Schedule) value.Keys {
	return value.Keys{
		"enabled": value.Into(&s.Off, func(v value.Value) bool { return !v.Bool() }),
		"every":   value.Into(&s.Hours, hours),
		"keep":    value.Into(&s.Keep, func(v value.Value) int { return int(v.Int(1, 1000)) }),
		"dir": value.Into(&s.Dir, func(v value.Value) string {
			dir := draft.AbsolutePath(v)
			if dir != "" && !plan.Within(dir, layout.StateDirs...) {
				v.Errorf("must lie on a disk, in %s", strings.Join(layout.StateDirs, ", "))
				return ""
			}
			return dir
		}),
		"recipients": func(v value.Value) {
			for _, item := range v.Items() {
				if _, err := backup.ParseRecipient(item.Word()); err != nil {
					item.Errorf("%v", err)
				} else {
					s.Recipients = value.Distinct(s.Recipients, []string{item.Word()})
				}
			}
		},
	}
}

func hours(v value.Value) int {
	word := strings.ToLower(strings.ReplaceAll(v.Word(), " ", ""))
	number, inDays := strings.CutSuffix(word, "d")
	if inDays {
		number += "h"
	}
	span, err := time.ParseDuration(number)
	if inDays {
		span = min(span, 1000*time.Hour) * 24
	}
	if word != "" && (err != nil || span < time.Hour || span > 30*24*time.Hour || span%time.Hour != 0) {
		v.Errorf("must be whole hours from 1h to 30d, written like 6h or 1d, not %.80q", word)
		return 0
	}
	return int(span / time.Hour)
}
